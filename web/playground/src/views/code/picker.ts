// The list of the examples and of the visitor's edits.

import { fill, h } from "../../ui/dom";
import { moment } from "../../ui/figures";
import { allDrafts, readDraft, type Source } from "./drafts";
import { type ExampleName, EXAMPLES } from "./examples";

export function picker(onExample: (name: ExampleName) => void, onDraft: (draft: Source) => void) {
  const element = h("select", { "aria-label": "Example or edit" });
  const option = (value: string, label: string) => h("option", { value }, label);
  element.onchange = () => {
    const draft = readDraft(element.value);
    if (draft) onDraft(draft);
    else if (element.value in EXAMPLES) onExample(element.value as ExampleName);
  };
  return {
    element,
    /** `chosen` is an example's name or a draft's id. Anything else is shown as `otherwise`. */
    show(chosen: string | undefined, otherwise: string) {
      const examples = Object.entries(EXAMPLES).map(([name, { title }]) => option(name, title));
      const drafts = allDrafts().map(({ id, title, editedAt }) =>
        option(id, `${title}, edited ${moment(editedAt)}`),
      );
      fill(
        element,
        h("option", { value: "", hidden: true }, otherwise),
        h("optgroup", { label: "Examples" }, examples),
        drafts.length > 0 && h("optgroup", { label: "Your edits, on this device" }, drafts),
      );
      element.value = chosen ?? "";
      if (element.selectedIndex < 0) element.value = "";
    },
  };
}
