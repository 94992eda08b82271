// Choosing a model. The one that is loaded stays until the visitor loads another.

import { linkedModel, model as setting, withoutSecrets } from "../../settings";
import { field, filePicker, markRadio } from "../../ui/controls";
import { h, newId } from "../../ui/dom";
import { card } from "../../ui/layout";
import { failure } from "../../ui/notice";
import { loadSwitch, mayEndRun } from "./consent";
import { modelOffer } from "./offer";
import { presetOf, PRESETS } from "./presets";
import { compress, load, state, unload, watch } from "./session";
import { droppedSource, linkedSource, type Source, typedSource } from "./source";
import { modelStatus } from "./status";

const addressOf = ({ place }: Source) => (typeof place === "string" ? place : "");

export function modelPicker() {
  const offer = modelOffer((source) => {
    if (mayEndRun()) void load(source);
  });
  const input = h("input", {
    type: "text",
    placeholder: "owner/name",
    autocapitalize: "off",
    spellcheck: "false",
    required: true,
  });
  let chosen: Source | undefined;

  /** The size is asked for again, since a download or a removal changes what is cached. */
  function refresh(): void {
    const held = state.phase === "none" ? undefined : state.source;
    const named = held ?? chosen;
    if (named) setting.value = withoutSecrets(addressOf(named));
    // A model that is loaded needs no offer. One that failed gets another, if the visitor chooses it anew.
    if (chosen && chosen.key !== held?.key) void offer.show(chosen);
    else offer.say();
  }

  function choose(source: Source): void {
    chosen = source;
    input.value = presetOf(source.place) ? "" : addressOf(source);
    markRadio(presets, source.place);
    if (state.phase === "failed") void unload();
    else refresh();
  }

  function check(text: string): void {
    try {
      choose(typedSource(text));
    } catch (error) {
      chosen = undefined;
      markRadio(presets, undefined);
      offer.say(failure("That names no model.", error));
    }
  }

  const take = (files: File[]) => choose(droppedSource(files));
  const group = newId();
  const presets = h(
    "div",
    { class: "presets", role: "radiogroup", "aria-label": "Models" },
    PRESETS.map(({ id, name, about }) =>
      h(
        "label",
        "",
        h("input", { type: "radio", name: group, value: id, onchange: () => check(id) }),
        h("span", "", h("strong", "", name), h("span", "hint", about)),
      ),
    ),
  );
  const onsubmit = (event: Event) => {
    event.preventDefault();
    check(input.value);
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
    loadSwitch("Compression", compress, { off: "None", lossless: "Lossless", q8: "8 bits", q4: "4 bits" }),
    offer.element,
    modelStatus(),
  );

  let phase = state.phase;
  watch(() => {
    if (state.phase !== phase) refresh();
    phase = state.phase;
  });
  input.value = linkedModel;
  const linked = linkedSource(linkedModel);
  if (linked) choose(linked);
  return { element, take, refresh };
}
