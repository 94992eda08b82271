// One format's bits, to read and to flip, and what they mean.

import { fieldOf, type Format, widthOf } from "../../formats";
import { fill, h } from "../../ui/dom";
import { figure, percent } from "../../ui/figures";
import { facts, scroller, tag } from "../../ui/layout";
import { biasOf, decode, encode, fields, hex, neighbour } from "./encoding";
import { approximately, briefly, exactly, roundingError, type Value } from "./value";

/** The arrow keys move along the bits, which together take one stop of the Tab key. */
function bitButtons(format: Format, flip: (bit: number) => void) {
  const width = widthOf(format);
  const buttons: HTMLButtonElement[] = Array.from({ length: width }, (_, place) => {
    const [bit, field] = [width - 1 - place, fieldOf(format, place)];
    const onfocus = () => buttons.forEach((button, other) => (button.tabIndex = other === place ? 0 : -1));
    const onkeydown = (event: KeyboardEvent) => {
      const target = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: width - 1 }[event.key];
      if (target === undefined) return;
      event.preventDefault();
      buttons[target]?.focus();
    };
    const attributes = {
      type: "button",
      class: `bit ${field}`,
      "aria-label": `Bit ${bit}, ${field}`,
      tabindex: place ? -1 : 0,
    };
    return h("button", { ...attributes, onclick: () => flip(bit), onfocus, onkeydown });
  });
  return {
    element: h(
      "div",
      { class: "bits", role: "toolbar", "aria-label": `The bits of ${format.name}` },
      buttons,
    ),
    show(bits: number) {
      buttons.forEach((button, place) => {
        const on = (bits >>> (width - 1 - place)) & 1;
        [button.textContent, button.ariaPressed] = [String(on), String(on === 1)];
      });
    },
  };
}

/** The fields as a sum, such as +(1 + 77/128) × 2⁻⁴. */
function formula(format: Format, bits: number): HTMLElement {
  const { negative, exponent, fraction } = fields(format, bits);
  if (decode(format, bits).kind === "special") return h("span", "", "The exponent is all ones");
  const significand = `(${exponent ? 1 : 0} + ${fraction}/${2 ** format.fractionBits})`;
  const power = figure(Math.max(exponent, 1) - biasOf(format));
  return h("span", "", `${negative ? "−" : ""}${significand} × 2`, h("sup", "", power));
}

function verdict(stored: Value, wanted: Value): { name: string; bad?: boolean; error: string } {
  if (wanted.kind === "special") return { name: wanted.payload ? "Not a number" : "Infinite", error: "none" };
  if (stored.kind === "special") return { name: "Overflowed", bad: true, error: "infinite" };
  const lost = roundingError(stored, wanted);
  if (!lost) return { name: "Exact", error: "none" };
  const share = approximately(lost.perCent) / 100;
  const relative = share > 1e-9 ? percent(share) : `${briefly(lost.perCent, 2)}%`;
  const error = `${lost.absolute.negative ? "" : "+"}${briefly(lost.absolute, 3)} (${relative})`;
  return stored.numerator === 0n ? { name: "Became zero", bad: true, error } : { name: "Rounded", error };
}

/** Up to 112 digits keep to one line, and the power of ten stays in sight while they scroll. */
function allDigits(format: Format, text: string): HTMLElement {
  const [digits, power] = text.split(/(?=e)/);
  return h(
    "div",
    { class: "exact", title: text },
    scroller(`The digits of ${format.name}`, "", digits),
    power && h("span", "", power),
  );
}

/** `choose` gets the exact value of the bits that the visitor asks for. */
export function formatRow(format: Format, choose: (text: string) => void) {
  let bits = 0;
  const pick = (bits: number) => choose(exactly(decode(format, bits)));
  const buttons = bitButtons(format, (bit) => pick((bits ^ (1 << bit)) >>> 0));
  const steps = ([-1, 1] as const).map((direction) =>
    h("button", {
      type: "button",
      class: "neighbour",
      onclick: () => pick(neighbour(format, bits, direction) ?? bits),
    }),
  );
  const [about, state, stored, error] = [h("span", "bits-about"), h("span"), h("div"), h("span")];
  const element = h(
    "section",
    { class: "card", "data-format": format.dtype, "aria-label": format.name },
    h("div", "panel-head", h("h2", "", tag(format.dtype)), about, state),
    buttons.element,
    h(
      "div",
      "bits-facts",
      facts("tiles", {
        "Exact value": stored,
        "Rounding error": error,
        "Next below": steps[0],
        "Next above": steps[1],
      }),
    ),
  );

  function show(wanted: Value): void {
    bits = encode(format, wanted);
    const value = decode(format, bits);
    const outcome = verdict(value, wanted);
    buttons.show(bits);
    fill(about, h("code", "", hex(bits, widthOf(format))), formula(format, bits));
    fill(state, h("span", outcome.bad ? "verdict bad" : "verdict", outcome.name));
    fill(stored, allDigits(format, exactly(value)));
    fill(error, outcome.error);
    steps.forEach((step, i) => {
      const next = neighbour(format, bits, i === 0 ? -1 : 1);
      step.disabled = next === undefined;
      // Nine digits tell any two fp32 values apart.
      step.textContent = next === undefined ? "none" : figure(approximately(decode(format, next)), 9);
    });
  }
  return { element, show };
}
