// Reads a JSON list of flowcharts on stdin, and prints the labels and arrows that mermaid finds in each, or its error.
const { readFileSync } = require("node:fs");
const { pathToFileURL } = require("node:url");
const { JSDOM } = require("jsdom");

async function main() {
  globalThis.window = new JSDOM("").window;
  globalThis.document = window.document;
  const { default: mermaid } = await import(pathToFileURL(require.resolve("mermaid")));
  const found = [];
  for (const text of JSON.parse(readFileSync(0, "utf8"))) {
    try {
      await mermaid.parse(text);
      const { db } = await mermaid.mermaidAPI.getDiagramFromText(text);
      const { nodes, edges } = db.getData();
      const names = Object.fromEntries(nodes.map((node) => [node.id, node.label.split(" ")[0]]));
      found.push({ names: Object.values(names), arrows: edges.map((edge) => [names[edge.start], names[edge.end]]) });
    } catch (error) {
      found.push({ error: String(error) });
    }
  }
  console.log(JSON.stringify(found));
}

main();
