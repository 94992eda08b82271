// Labelled form controls, each bound to a setting.

import type { Setting } from "../settings";
import { type Child, h, newId } from "./dom";

/**
 * A double click counts once, and so does a key that is held. By the second click, the button under the pointer is
 * often another one, such as Stop in place of Run.
 */
export function button(label: Child, act: () => void, kind: "" | "primary" | "quiet" = "") {
  const onclick = ({ detail }: MouseEvent) => {
    if (detail <= 1) act();
  };
  const onkeydown = (event: KeyboardEvent) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
  return h("button", { type: "button", class: `button ${kind}`, onclick, onkeydown }, label);
}

/** One button for both, so that the keyboard's focus stays where it is. */
export function startStop(label: string, start: () => void, stop: () => void) {
  let running = false;
  const element = button(label, () => (running ? stop() : start()), "primary");
  return {
    element,
    setRunning(now: boolean) {
      running = now;
      element.textContent = now ? "Stop" : label;
      element.classList.toggle("primary", !now);
    },
  };
}

export function field(label: string, control: HTMLElement, aside?: Child): HTMLElement {
  control.id ||= newId();
  return h("div", "field", h("div", "field-head", h("label", { for: control.id }, label), aside), control);
}

interface SliderOptions {
  label: string;
  setting: Setting<number>;
  stops: readonly number[];
  describe: (value: number) => string;
  onChange?: () => void;
}

export function slider({ label, setting, stops, describe, onChange }: SliderOptions) {
  const input = h("input", { type: "range", min: 0, max: stops.length - 1 });
  const shown = h("span", { class: "field-value", "aria-hidden": "true" });
  /** Moves the thumb, and leaves the setting alone. */
  const show = (value: number) => {
    if (!stops.includes(value)) return;
    input.valueAsNumber = stops.indexOf(value);
    input.style.setProperty("--filled", String(stops.indexOf(value) / (stops.length - 1)));
    input.ariaValueText = shown.textContent = describe(value);
  };
  input.oninput = () => {
    show((setting.value = stops[input.valueAsNumber] ?? setting.value));
    onChange?.();
  };
  // A setting that is none of the stops is left to the device, until `show` says what that chose.
  input.value = "0";
  input.ariaValueText = shown.textContent = "Automatic";
  show(setting.value);
  return { element: field(label, input, shown), show };
}

/** A row of radio buttons. `labels` maps each value to its name. */
export function segmented<T extends string>(
  label: string,
  setting: Setting<T>,
  labels: Record<T, string>,
  onChange?: () => void,
): HTMLFieldSetElement {
  const name = newId();
  const option = (value: T) => {
    const onchange = () => {
      setting.value = value;
      onChange?.();
    };
    const input = h("input", { type: "radio", name, value, checked: value === setting.value, onchange });
    return h("label", { "data-format": value }, input, labels[value]);
  };
  const options = (Object.keys(labels) as T[]).map(option);
  return h("fieldset", "field", h("legend", "", label), h("div", "segmented", options));
}

/** Marks the radio button that has `value`, or none, and tells no listener. */
export function markRadio(group: Element, value: unknown): void {
  for (const radio of group.querySelectorAll("input")) radio.checked = radio.value === value;
}

/** A button that opens the system's file dialog. */
export function filePicker(
  label: string,
  attributes: Record<string, string | boolean>,
  take: (files: File[]) => void,
) {
  const input = h("input", { type: "file", hidden: true, ...attributes });
  input.onchange = () => {
    const files = Array.from(input.files ?? []);
    input.value = ""; // so that the same file can be chosen again
    if (files.length > 0) take(files);
  };
  return h(
    "span",
    "picker",
    button(label, () => input.click()),
    input,
  );
}

export function copyButton(label: string, content: () => string): HTMLButtonElement {
  const say = (outcome: string) => {
    element.textContent = outcome;
    setTimeout(() => (element.textContent = label), 2000);
  };
  const copy = async () => navigator.clipboard.writeText(content()); // an insecure page has no clipboard
  const element = button(label, () => {
    copy().then(
      () => say("Copied"),
      () => say("The browser would not copy"),
    );
  });
  element.ariaLive = "polite";
  return element;
}
