// What `brainfloat inspect` shows, for a file that was dropped or chosen.

import type { Inspection, TensorSummary } from "brainfloat";
import { Runner, wasStopped } from "../../jobs/runner";
import { filePicker } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { bytes, count, percent } from "../../ui/figures";
import { card, facts, page, progress, scroller, type View } from "../../ui/layout";
import { failure, notice } from "../../ui/notice";
import { isDecoded, isInteger, lengthOf } from "./fates";
import { histograms } from "./histograms";
import { nameOf, tally, tensorList } from "./list";
import { mistake } from "./mistake";
import { severity, total, vanishes, verdict } from "./verdict";
import "./style.css";

const doing = (work: string, share: number) => progress(`${work}: ${percent(share)}`, share);

/** The tensor whose charts say the most. */
function mostTelling(tensors: TensorSummary[]): TensorSummary | undefined {
  const floats = tensors.filter((tensor) => !isInteger(tensor) && tensor.min !== null);
  const [worst] = floats.filter(severity).sort((a, b) => severity(b) - severity(a));
  return worst ?? floats.find(({ min, max }) => min !== max) ?? floats[0] ?? tensors[0];
}

function totals(file: File, tensors: TensorSummary[]): HTMLElement {
  const checked = (figure: HTMLElement) => (tensors.length === 0 || tensors.some(isDecoded) ? figure : "–");
  return facts("tiles", {
    Size: bytes(file.size),
    Tensors: count(tensors.length),
    Values: count(total(tensors, lengthOf)),
    "NaN or infinite": checked(tally(total(tensors, ({ nan, inf }) => (nan ?? 0) + (inf ?? 0)))),
    "Too large for fp16": checked(tally(total(tensors, ({ overF16 }) => overF16))),
    "Too small for fp16": checked(
      tally(
        total(tensors, ({ underF16 }) => underF16),
        tensors.some(vanishes),
      ),
    ),
  });
}

export function fileView(): View {
  const runner = new Runner({ backend: "cpu" }); // counting needs no GPU
  const content = h("div", "stack");
  const picker = (label: string) => filePicker(label, { accept: ".safetensors,.npy" }, take);

  function charts(file: File) {
    const element = h("section", { class: "card", "aria-label": "Histograms" });
    let counting = false;

    async function select(tensor: TensorSummary): Promise<void> {
      const show = (body: HTMLElement) => fill(element, h("h2", "card-title mono", nameOf(tensor)), body);
      const tell = (share: number) => show(h("div", "counting", doing("Counting", share)));
      if (counting) runner.stop();
      if (tensor.min === null) {
        const undecoded = `The type ${tensor.dtype} is not decoded, so this tensor was not checked.`;
        show(h("p", "empty", isDecoded(tensor) ? "This tensor has no finite values to count." : undecoded));
        return;
      }
      tell(0);
      counting = true;
      try {
        show(histograms(await runner.run("histogram", { file, tensor }, tell), tensor));
      } catch (error) {
        if (wasStopped(error)) return;
        show(failure("This tensor has no histogram.", error));
      }
      counting = false;
    }
    return { element, select };
  }

  function report(file: File, { tensors, metadata }: Inspection): Child {
    const [detail, first] = [charts(file), mostTelling(tensors)];
    const choose = (tensor: TensorSummary) => {
      void detail.select(tensor);
      detail.element.scrollIntoView({ block: "nearest" });
    };
    if (first) void detail.select(first);
    const notes = Object.entries(metadata).map(([key, value]) => `${key}: ${value}`);
    const head = h("div", "row spread", h("h2", "card-title", file.name), picker("Choose another file"));
    return [
      h("section", "card file-summary", head, verdict(tensors), totals(file, tensors)),
      first && [detail.element, tensorList(tensors, first, choose)],
      notes.length > 0 &&
        card("Metadata", scroller("Metadata", "tensors listing", h("pre", "", notes.join("\n")))),
    ];
  }

  async function open(file: File, others: number): Promise<void> {
    const tell = (share: number) => fill(content, h("div", "card", doing(`Reading ${file.name}`, share)));
    const skipped =
      others > 0 && notice("info", "One file at a time.", "To run a model, drop its whole folder.");
    runner.stop();
    tell(0);
    try {
      fill(content, skipped, report(file, await runner.run("inspectFile", file, tell)));
    } catch (error) {
      if (wasStopped(error)) return;
      const [title, another] = ["This file could not be read.", picker("Choose another file")];
      const cause = await mistake(file, error);
      fill(
        content,
        cause ? notice("error", title, cause, another) : failure(title, error, undefined, another),
      );
    }
  }

  function take(files: File[]): void {
    const file = files.find(({ name }) => /\.(safetensors|npy)$/i.test(name)) ?? files[0];
    if (file) void open(file, files.length - 1);
  }

  fill(
    content,
    h(
      "div",
      "empty dropzone",
      h("p", "", "Drop a .safetensors or .npy file anywhere on this page."),
      picker("Choose a file"),
    ),
  );
  const lead =
    "See each tensor's range, and whether fp16 could hold it. The file is read in slices, on your device.";
  return { element: page("Look inside a tensor file", lead, content), take };
}
