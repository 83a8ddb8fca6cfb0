"""The names that tools may use."""

from ..base.errors import GengError
from ..base.masking import Secrets
from ..base.names import branch_name
from ..base.text import last_lines, listing, printable, quote_words, shorten
from ..git.dependencies import copy_dependencies
from ..git.merging import merge_commits
from ..git.repository import Repo, git
from ..git.review import secrets_added
from ..journal.results import GREEN, Status
from ..process.capture import shown_file
from ..process.environment import worktree_environment
from ..process.files import read_bytes, replace_file
from ..process.inherited import find_secrets, own_environment
from ..process.locks import Held, Locks
from ..process.system import remove_tree
from ..replies.failures import without_noise
from ..runner.console_output import print_lines
from ..spec.agents import Agent, Reply
from ..spec.globs import glob_matcher
from ..spec.keys import Table
from ..spec.model import NAME, Budget, Graph, Launcher, Node, Role, Settings, Spec
from ..store.run import Run
from ..store.specs import KIT, OWN_SPEC, PROPOSED_SPEC, load_spec, own_program, spec_or_default
from ..store.store import Store
from ..views.formats import align, format_cost, format_seconds
from ..views.markdown import markdown_summary, markdown_text
from ..views.standing import FAILED, WAITING
from ..views.timeline import busy_spans
from .main import main

__all__ = [
    "FAILED",
    "GREEN",
    "KIT",
    "NAME",
    "OWN_SPEC",
    "PROPOSED_SPEC",
    "WAITING",
    "Agent",
    "Budget",
    "GengError",
    "Graph",
    "Held",
    "Launcher",
    "Locks",
    "Node",
    "Reply",
    "Repo",
    "Role",
    "Run",
    "Secrets",
    "Settings",
    "Spec",
    "Status",
    "Store",
    "Table",
    "align",
    "branch_name",
    "busy_spans",
    "copy_dependencies",
    "find_secrets",
    "format_cost",
    "format_seconds",
    "git",
    "glob_matcher",
    "last_lines",
    "listing",
    "load_spec",
    "main",
    "markdown_summary",
    "markdown_text",
    "merge_commits",
    "own_environment",
    "own_program",
    "print_lines",
    "printable",
    "quote_words",
    "read_bytes",
    "remove_tree",
    "replace_file",
    "secrets_added",
    "shorten",
    "shown_file",
    "spec_or_default",
    "without_noise",
    "worktree_environment",
]
