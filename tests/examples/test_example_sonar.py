"""examples/sonar.toml and examples/sonar-mcp.toml with scripted agents."""

import json
import tomllib

from tests.support.case import manual
from tests.support.scripted_agents import AgentExample, verdict
from tests.support.sonar_stand_in import SonarQube
from tests.support.story import writes

FINDING = "app.py:1: MAJOR python:S1: Remove this smell."
ROUNDS = [writes("app.py", "SMELL\n"), writes("app.py", "clean\n")]


class Scanner(AgentExample):
    name = "sonar"

    def test_findings_go_back_to_the_writer_and_a_server_that_is_down_parks_the_run(self):
        server = SonarQube(self)
        server.before["ce/submit"] = [None]
        self.script(implement=ROUNDS)
        self.go("--goal", "Add an app", code=75)
        self.resume()
        self.assertIn(FINDING, self.prompt("implement"))
        self.assertEqual([scan["files"] for scan in server.scans], [["app.py"], ["app.py"]])
        self.assertEqual(len({scan["sonar.branch.name"] for scan in server.scans}), 1)


class InDeliver(AgentExample):
    name = "deliver"

    def test_the_node_from_the_manual_fits_in(self):
        page = manual("gates", "SonarQube")
        node = page.partition("```toml fragment")[2].partition("```")[0]
        self.edit('[nodes.diff]\nneeds = "quality"', node + '[nodes.diff]\nneeds = "sonar"')
        self.assertRegex(self.command("plan"), r": quality\n.*: sonar\n.*: diff\n")


class Mcp(AgentExample):
    name = "sonar-mcp"

    def test_findings_go_back_to_the_writer_and_a_missing_tool_parks_the_run(self):
        self.script(implement=ROUNDS, quality=[verdict("blocked"), verdict("changes", FINDING), verdict("ok")])
        self.go("--goal", "Add an app", code=75)
        self.resume()
        self.assertIn(FINDING, self.prompt("implement"))
        self.assertIn("+clean", self.prompt("quality"))

    def test_the_server_is_started_read_only_under_the_name_that_the_allowed_tools_use(self):
        args = tomllib.loads(self.read("graph.toml"))["nodes"]["quality"]["args"]
        tools, config = (arg.partition("=")[2] for arg in args)
        ((name, server),) = json.loads(config)["mcpServers"].items()
        self.assertEqual({tool.split("__")[1] for tool in tools.split(",")}, {name})
        self.assertIn("SONARQUBE_READ_ONLY=true", server["args"])
