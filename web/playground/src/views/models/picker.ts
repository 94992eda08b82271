// Choosing a model. Its server is asked only for sizes until the visitor presses the button.

import { modelSize } from "brainfloat/models";
import { wasStopped } from "../../jobs/runner";
import { linkedModel, model as setting, withoutSecrets } from "../../settings";
import { button, field, filePicker, segmented } from "../../ui/controls";
import { fill, h, newId } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { card, progress } from "../../ui/layout";
import { failure, notice } from "../../ui/notice";
import { presetOf, PRESETS } from "./presets";
import { compress, load, reload, type Source, state, unload, watch } from "./session";
import { modelStatus } from "./status";

/** A browser tells its memory roughly or not at all, and wasm's stops at 4 GiB. */
const COMFORTABLE_BYTES = Math.min((navigator as { deviceMemory?: number }).deviceMemory ?? 4, 4) * 0.5e9;

/** People paste the address of a model's page as often as its id. */
function sourceOf(typed: string): Source {
  const page =
    /^(?:https?:\/\/)?(?:www\.)?(?:huggingface\.co|hf\.co)\/([\w.-]+\/[\w.-]+)(?:\/tree\/main)?\/?(?:[?#].*)?$/i;
  const place = page.exec(typed.trim())?.[1] ?? typed.trim();
  return { name: presetOf(place)?.name ?? withoutSecrets(place), place };
}

export function modelPicker() {
  const offer = h("div", "stack");
  const input = h("input", {
    type: "text",
    placeholder: "owner/name",
    autocapitalize: "off",
    spellcheck: "false",
    required: true,
  });
  let chosen: Source | undefined;
  let asking: AbortController | undefined;

  async function showOffer(source: Source): Promise<void> {
    asking?.abort();
    const { signal } = (asking = new AbortController());
    fill(offer, progress("Finding its size…"));
    try {
      const size = await modelSize(source.place, { signal });
      const amount = size.bytes === null ? "" : ` ${bytes(size.bytes)}`;
      const label =
        typeof source.place !== "string"
          ? `Load${amount}`
          : size.cached
            ? `Load${amount} from the cache`
            : `Download${amount}`;
      const caution =
        size.bytes === null
          ? notice("warning", "Size unknown.", "The server does not say how large this model is.")
          : size.bytes > COMFORTABLE_BYTES &&
            notice("warning", "This is a large model.", "It may not fit this device's memory.");
      fill(
        offer,
        caution,
        button(label, () => void load(source), "primary"),
      );
    } catch (error) {
      if (!wasStopped(error))
        fill(
          offer,
          failure("No model was found there.", error, () => void showOffer(source)),
        );
    }
  }

  function choose(source: Source): void {
    chosen = source;
    const typed = typeof source.place === "string" ? source.place : "";
    setting.value = withoutSecrets(typed);
    input.value = presetOf(typed) ? "" : typed;
    for (const radio of presets.querySelectorAll("input")) radio.checked = radio.value === source.place;
    unload();
  }

  function take(files: File[]): void {
    choose({ name: files[0]?.webkitRelativePath.split("/")[0] || "Your files", place: files });
  }

  const group = newId();
  const presets = h(
    "div",
    { class: "presets", role: "radiogroup", "aria-label": "Models" },
    PRESETS.map(({ id, name, about }) =>
      h(
        "label",
        "",
        h("input", { type: "radio", name: group, value: id, onchange: () => choose(sourceOf(id)) }),
        h("span", "", h("strong", "", name), h("span", "hint", about)),
      ),
    ),
  );
  const onsubmit = (event: Event) => {
    event.preventDefault();
    choose(sourceOf(input.value));
  };
  const element = card(
    "Model",
    presets,
    h(
      "form",
      { class: "entry", onsubmit },
      field("Or a Hub id, or a folder's URL", input),
      h("button", "button", "Check"),
    ),
    h(
      "div",
      "row spread",
      h("span", "hint", "Or drop a model's folder here"),
      filePicker("Browse…", { webkitdirectory: true }, take),
    ),
    segmented(
      "Compression",
      compress,
      { off: "None", lossless: "Lossless", q8: "8 bits", q4: "4 bits" },
      reload,
    ),
    offer,
    modelStatus(),
  );

  /** The size is asked for again, since a download or a removal changes what is cached. */
  const refresh = () => {
    if (state.phase === "none" && chosen) return void showOffer(chosen);
    asking?.abort();
    fill(offer);
  };
  watch(refresh);
  if (linkedModel && state.phase === "none") {
    const source = sourceOf(linkedModel);
    // A link may name any server, and none but ours and the Hub is asked before the visitor says so.
    const probe = h("a", { href: source.place });
    const elsewhere = probe.origin !== location.origin;
    if (elsewhere) input.value = linkedModel;
    else choose(source);
  }
  return { element, take, refresh };
}
