"""Tickets are read as people write them."""

import geng
from tests.support.case import Case
from tests.support.in_process import tool_module

tickets = tool_module("tasks.tickets")


class Reading(Case):
    def read_one(self, content, name="t.md"):
        self.write(name, content)
        [ticket] = tickets.read_folder(self.dir)
        return ticket

    def test_the_title_is_a_heading_or_the_first_line(self):
        self.assertEqual(self.read_one("\n## Fix login\n\nIt hangs.").title, "Fix login")
        self.assertEqual(self.read_one("It hangs.\nAlways.").title, "It hangs.")

    def test_front_matter_gives_the_title_priority_and_needs_in_any_encoding(self):
        text = '---\r\ntitle: "Größe"\r\npriority: high\r\nneeds:\r\n  - a\r\n  - b.md\r\n---\r\nIt hangs.\r\n'
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            ticket = self.read_one(text.encode(encoding), "計画 1.MD")
            found = ticket.name, ticket.goal, ticket.priority, ticket.needs
            self.assertEqual(found, ("計画 1", "Größe\n\nIt hangs.", 1, ["a", "b.md"]))

    def test_fields_are_no_part_of_the_goal_unless_they_are_in_a_block_of_code(self):
        ticket = self.read_one("# CI\n- **Needs:** a, `b`\nPriority: P2\n```yaml\nneeds: build\n```")
        self.assertEqual((ticket.goal, ticket.priority), ("# CI\n```yaml\nneeds: build\n```", 2))
        self.assertEqual(ticket.needs, ["a", "b"])

    def test_other_files_are_passed_over(self):
        for name in ("notes.txt", "README.md", ".draft.md", "old/done.md"):
            self.write(name, "Something")
        self.assertEqual(tickets.read_folder(self.dir), [])

    def test_what_cannot_be_a_ticket_is_refused_by_name(self):
        faults = {b" \n": "empty", b"caf\xe9": "UTF-8", b"a\0b": "not text", b"Priority: soon\nx": "no number"}
        for content, words in (faults | {b"x" * 100_001: "over 100 kB"}).items():
            with self.assertRaisesRegex(geng.GengError, f"t.md.*{words}"):
                self.read_one(content)


class Needs(Case):
    def linked(self, **texts):
        parsed = [tickets.parse_ticket(name, f"Work\n{text}", f"{name}.md") for name, text in texts.items()]
        return [ticket.needs for ticket in tickets.link_needs(parsed, {"issue-7": []})]

    def test_a_need_is_a_name_a_file_or_an_issue(self):
        self.assertEqual(self.linked(a="Needs: none", b="Needs: a.md and #7"), [[], ["a", "issue-7"]])

    def test_a_ticket_that_needs_itself_and_names_that_differ_only_in_case_are_refused(self):
        self.assertRaisesRegex(geng.GengError, "a needs a", self.linked, a="Needs: a")
        self.assertRaisesRegex(geng.GengError, "would be one task", self.linked, a="", A="")
