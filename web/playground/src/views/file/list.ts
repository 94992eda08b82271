// The table of a file's tensors, with its filter and its order.

import type { TensorSummary } from "brainfloat";
import { field } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { count, figure } from "../../ui/figures";
import { card, scroller, table } from "../../ui/layout";
import { isDecoded, isInteger, lengthOf, peakOf } from "./fates";
import { severity, vanishes } from "./verdict";

/** A longer list is cut off, and the filter finds the rest. */
const MAX_ROWS = 400;

type Order = (a: TensorSummary, b: TensorSummary) => number;

const byName = new Intl.Collator("en", { numeric: true });

const ORDERS: Record<string, Order> = {
  "Trouble first": (a, b) => severity(b) - severity(a),
  "Place in the file": () => 0,
  Name: (a, b) => byName.compare(a.name, b.name),
  "Most values": (a, b) => lengthOf(b) - lengthOf(a),
  "Largest magnitude": (a, b) => peakOf(b) - peakOf(a),
};

export const tally = (total: number, isBad = total > 0) => h("span", isBad ? "bad" : "", count(total));

/** A long name wraps after its dots, since names often differ only near their ends. */
export const nameOf = ({ name }: TensorSummary) =>
  (name || '""').split(/(?<=\.)/).map((part) => [part, h("wbr")]);

const bound = (value: number | null) => (value === null ? "–" : figure(value, 5));

/** A count that only a float has. */
const ofFloats = (write: (tensor: TensorSummary) => Child) => (tensor: TensorSummary) =>
  !isDecoded(tensor) ? "unknown" : isInteger(tensor) ? "–" : write(tensor);

const COLUMNS: Record<string, (tensor: TensorSummary) => Child> = {
  Type: ({ dtype }) => dtype,
  Shape: ({ shape }) => `[${shape.join(", ")}]`,
  Min: ({ min }) => bound(min),
  Max: ({ max }) => bound(max),
  NaN: ofFloats(({ nan }) => tally(nan ?? 0)),
  Inf: ofFloats(({ inf }) => tally(inf ?? 0)),
  "Over fp16": ofFloats(({ overF16 }) => tally(overF16 ?? 0)),
  "Under fp16": ofFloats((tensor) => tally(tensor.underF16 ?? 0, vanishes(tensor))),
};

export function tensorList(
  tensors: TensorSummary[],
  first: TensorSummary,
  onChoose: (tensor: TensorSummary) => void,
) {
  const filter = h("input", { type: "search", oninput: show });
  const order = h(
    "select",
    { onchange: show },
    Object.keys(ORDERS).map((name) => h("option", "", name)),
  );
  const [list, cutOff] = [scroller("Tensors", "tensors"), h("p", "hint")];
  let chosen = first;

  function row(tensor: TensorSummary): Child[] {
    const onclick = () => {
      for (const other of list.querySelectorAll("button")) other.ariaPressed = String(other === name);
      onChoose((chosen = tensor));
    };
    const attributes = {
      type: "button",
      class: "tensor-name",
      "aria-pressed": String(tensor === chosen),
      onclick,
    };
    const name = h("button", attributes, nameOf(tensor));
    // On a phone each cell shows its own heading.
    const cells = Object.entries(COLUMNS).map(([heading, write]) =>
      h("span", { "data-heading": heading }, write(tensor)),
    );
    return [name, ...cells];
  }

  function show(): void {
    const wanted = filter.value.trim().toLowerCase();
    const found = tensors.filter(({ name }) => name.toLowerCase().includes(wanted)).sort(ORDERS[order.value]);
    fill(list, table(["Name", ...Object.keys(COLUMNS)], found.slice(0, MAX_ROWS).map(row)));
    list.scrollTop = 0;
    fill(
      cutOff,
      found.length > MAX_ROWS && `The first ${MAX_ROWS} of ${count(found.length)}. Filter to find the rest.`,
      found.length === 0 && "No tensor has such a name.",
    );
  }

  show();
  return card(
    "Tensors",
    h("div", "row tensor-controls", field("Filter by name", filter), field("Order", order)),
    list,
    cutOff,
  );
}
