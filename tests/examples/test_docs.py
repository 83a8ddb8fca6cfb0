"""The manual is held to the product: its specs load, its commands parse, its links lead somewhere."""

import re
import shlex
import textwrap

import geng
from tests.support.case import ROOT, Case, posix_only

PAGES = [ROOT / "README.md", ROOT / "TUTORIAL.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```$", page.read_text(encoding="utf-8"))
    return [textwrap.dedent(block) for block in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class Docs(Case):
    def test_every_spec_loads(self):
        specs = [(page.name, spec) for page in PAGES for spec in blocks(page, "toml")]
        self.assertGreater(len(specs), 10)
        for page, spec in specs:
            with self.subTest(page, spec=spec[:80]):
                self.assertTrue(geng.load_spec(self.write("graph.toml", spec)).nodes)

    def test_every_example_loads(self):
        for path in [*(ROOT / "examples").glob("*.toml"), *(ROOT / "examples").glob("*/graph.toml")]:
            with self.subTest(path.name):
                self.assertEqual(geng.load_spec(path).warnings, [])

    def test_every_command_and_option_exists(self):
        helps = {}
        for page in PAGES:
            text = page.read_text(encoding="utf-8")
            lines = [line for block in blocks(page, "sh") for line in block.splitlines()] + re.findall("`(.*?)`", text)
            for match in filter(None, (re.match(r"(?:python )?geng(?:\.py)? ([a-z]+)(.*)", line) for line in lines)):
                verb, rest = match[1], re.sub(r"""(["']).*?\1| -- .*|#.*|\|.*""", "", match[2])
                key = (verb, *re.findall(r"^ (validate|run|report)\b", rest if verb == "eval" else ""))
                with self.subTest(page.name, command=match[0]):
                    helps[key] = helps.get(key) or self.geng(*key, "--help").stdout
                    for flag in re.findall(r"(?<![\w-])--[a-z-]+", rest):
                        self.assertIn(flag, helps[key])
        self.assertLessEqual(set(geng.COMMANDS), {key[0] for key in helps})

    def test_every_link_leads_somewhere(self):
        for page in PAGES:
            for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
                with self.subTest(page.name, link=target):
                    path = page.parent / target if target else page
                    self.assertTrue(path.exists())
                    self.assertTrue(not anchor or anchor in anchors(path), anchor)

    def test_the_readme_lists_every_page(self):
        readme = (ROOT / "README.md").read_text(encoding="utf-8")
        self.assertEqual([page.name for page in PAGES[1:] if f"{page.name})" not in readme], [])

    def test_the_spec_page_names_every_key(self):
        page = (ROOT / "docs/spec.md").read_text(encoding="utf-8")
        tables = (geng.Spec, geng.Settings, geng.Budget, geng.Agent, geng.Launcher, geng.Node)
        self.assertEqual([key for table in tables for key in table.KEYS if f"`{key}`" not in page], [])

    def test_the_reference_names_every_key_inside_an_agent(self):
        page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
        keys = [(name, key) for name, (_, table) in geng.Agent.NESTED.items() for key in table.KEYS]
        self.assertEqual([(name, key) for name, key in keys if not re.search(rf"`({name}\.)?{key}\b", page)], [])

    def test_the_readmes_free_command_prints_what_it_says(self):
        [free] = [block for block in blocks(ROOT / "README.md", "sh") if "smoke.toml" in block]
        command, _, promise = free.splitlines()[0].partition("#")
        self.write("examples/smoke.toml", (ROOT / "examples/smoke.toml").read_bytes())
        self.assertIn(self.geng(*shlex.split(command)[2:]).stdout.splitlines()[-1], promise)

    @posix_only
    def test_the_gate_on_the_worktrees_page_sees_both_changes(self):
        self.repo({"graph.toml": blocks(ROOT / "docs/worktrees.md", "toml")[0]})
        self.assertIn("result: geng/test at", self.geng("run", "graph.toml").stdout)
