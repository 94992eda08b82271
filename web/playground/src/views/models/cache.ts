import { type CachedModel, clearCache, listCache } from "brainfloat/models";
import { button } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { card } from "../../ui/layout";
import { failure } from "../../ui/notice";
import { state, watch } from "./session";

/** The downloads that this browser keeps, with buttons to remove them. */
export function cacheCard(onRemoved: () => void) {
  const content = h("div", "stack");

  function entry({ source, bytes: size, complete }: CachedModel): HTMLElement {
    const remove = button("Remove", () => void update(() => clearCache(source)), "quiet");
    remove.ariaLabel = `Remove ${source}`;
    return h(
      "li",
      "",
      h("p", "", source, h("span", "hint", bytes(size), !complete && ", unfinished")),
      remove,
    );
  }

  async function update(change?: () => Promise<void>): Promise<void> {
    try {
      await change?.().then(onRemoved);
      const models = await listCache();
      fill(
        content,
        models.length === 0
          ? h(
              "p",
              "hint",
              "Nothing yet. A model stays here after its download, and then loads without the network.",
            )
          : h("ul", "cached", models.map(entry)),
        models.length > 1 &&
          h(
            "div",
            "row",
            button("Remove all", () => void update(() => clearCache())),
          ),
      );
    } catch (error) {
      fill(
        content,
        failure("The cache is out of reach.", error, () => void update()),
      );
    }
  }

  watch(() => {
    if (state.phase !== "loading") void update();
  });
  return { element: card("In this browser's cache", content), refresh: () => void update() };
}
