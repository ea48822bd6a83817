// Lets an example workflow link slots that only newer ComfyUI versions have. An older version would keep such a link
// and fail at run time. A node opts in by listing the slots' names in its property `moirekit_optional_slots`.

import { app } from "../../scripts/app.js";

app.registerExtension({
  name: "moirekit.optional_slots",
  loadedGraphNode(node) {
    for (const name of node.properties?.moirekit_optional_slots ?? []) {
      const { input, output_name: outputNames } = node.constructor.nodeData;
      if (name in { ...input.required, ...input.optional } || outputNames.includes(name)) continue;
      const inputIndex = node.findInputSlot(name);
      if (inputIndex >= 0) node.removeInput(inputIndex);
      const outputIndex = node.findOutputSlot(name);
      if (outputIndex >= 0) node.removeOutput(outputIndex);
    }
  },
});
