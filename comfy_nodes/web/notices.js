// Displays a node's notice (see notices.py) until the node runs again.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const NOTICE_KEY = "moirekit_notice";
const NOTICE_HEIGHT_PIXELS = 64;

/** Return the moirekit node with this id, if any. Inside subgraphs, an id is a path such as "4:2". */
function findNode(executionId) {
  const path = String(executionId).split(":");
  const nodeId = path.pop();
  const graph = path.reduce((parent, id) => parent?.getNodeById(id)?.subgraph, app.graph);
  const node = graph?.getNodeById(nodeId);
  return node?.type.startsWith("Moirekit") ? node : undefined;
}

function removeNotice(node) {
  const widget = node.widgets?.find(({ name }) => name === NOTICE_KEY);
  if (widget) {
    node.removeWidget(widget);
    node.setSize([node.size[0], Math.max(node.size[1] - NOTICE_HEIGHT_PIXELS, node.computeSize()[1])]);
  }
}

function showNotice(executionId, notice) {
  const node = findNode(executionId);
  if (!node || !notice) return;
  removeNotice(node);
  const element = document.createElement("div");
  element.role = "status";
  element.textContent = notice;
  element.style.cssText = "overflow: auto; padding: 4px 8px; font: 12px sans-serif; color: #fff; background: #653";
  const getHeight = () => NOTICE_HEIGHT_PIXELS;
  const options = { serialize: false, hideOnZoom: false, getMinHeight: getHeight, getMaxHeight: getHeight };
  // The option keeps the widget out of the prompt, and the property keeps it out of the saved workflow.
  node.addDOMWidget(NOTICE_KEY, NOTICE_KEY, element, options).serialize = false;
  node.setSize([node.size[0], Math.max(node.size[1], node.computeSize()[1])]);
  node.setDirtyCanvas(true, true);
}

function clearNotice(executionId) {
  const node = findNode(executionId);
  if (!node) return;
  removeNotice(node);
  delete app.nodeOutputs[executionId];
}

async function restoreCachedNotices(executionIds) {
  const cachedIds = executionIds.filter(findNode);
  if (cachedIds.length === 0) return;
  cachedIds.forEach(clearNotice);
  const notices = await (await api.fetchApi("/moirekit/notices")).json();
  for (const id of cachedIds.filter((id) => notices[id])) {
    app.nodeOutputs[id] = { [NOTICE_KEY]: [notices[id]] };
    showNotice(id, notices[id]);
  }
}

app.registerExtension({
  name: "moirekit.notices",
  setup() {
    api.addEventListener("executing", ({ detail }) => clearNotice(detail));
    api.addEventListener("executed", ({ detail }) => showNotice(detail.node, detail.output?.[NOTICE_KEY]?.[0]));
    api.addEventListener("execution_cached", ({ detail }) => restoreCachedNotices(detail.nodes));
  },
  // Switching workflow tabs recreates the nodes and restores their outputs.
  onNodeOutputsUpdated(outputs) {
    for (const [id, output] of Object.entries(outputs)) showNotice(id, output?.[NOTICE_KEY]?.[0]);
  },
});
