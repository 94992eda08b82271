import { choice } from "../../settings";
import { button, copyButton, segmented, startStop } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { moment } from "../../ui/figures";
import { card, page, progress, scroller, type View } from "../../ui/layout";
import { failure, notice } from "../../ui/notice";
import { ceilingTiles, checkList, kernelBars, modelBars } from "./charts";
import { report } from "./report";
import { keep, lastFinished, type Results } from "./results";
import { runSuite } from "./suite";
import "./style.css";

export function benchmarkView(): View {
  const parts = choice("suite", ["all", "checks", "ops", "model"], "all");
  const [ceilings, kernels, checks, models, problem] = [
    h("div", "ceilings"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
  ];
  const status = h("div", { class: "bench-status", role: "status" });
  const text = h("pre");
  const copy = copyButton("Copy the report", () => text.textContent);
  const listing = scroller("Report", "listing report", text);
  const suite = segmented("Suite", parts, { all: "All", checks: "Checks", ops: "Ops", model: "Model" });
  const say = (...outcome: Child[]) => fill(status, h("p", "hint", outcome));
  let running: AbortController | undefined;

  function show(results: Results | undefined): void {
    const empty = (text: string) => h("p", "empty", text);
    fill(ceilings, ceilingTiles(results?.ceilings));
    fill(kernels, results?.kernels.length ? kernelBars(results.kernels) : empty("No op has been timed yet."));
    fill(checks, checkList(results?.checks));
    fill(
      models,
      results?.models.length ? modelBars(results.models) : empty("The model has not been timed yet."),
    );
    fill(text, results && report(results));
    copy.disabled = listing.hidden = !results;
  }

  function showLastFinished(): void {
    const last = lastFinished();
    show(last);
    say(
      last
        ? `These are the results of ${moment(last.startedAt)}, on ${last.device.adapter}. They are kept until another run finishes.`
        : "No weights are downloaded. Without a hardware GPU it takes several minutes. Keep this view open, and other work closed.",
    );
  }

  async function run(): Promise<void> {
    const { signal } = (running = new AbortController());
    control.setRunning((suite.disabled = true));
    fill(problem);
    try {
      const results = await runSuite(parts.value, signal, (doing, results) => {
        fill(status, progress(doing));
        show(results);
      });
      show(results);
      say("Finished. The report is at the foot of the page.");
      if (!keep(results)) {
        const advice = "The browser's storage is full or switched off. Copy the report before you leave.";
        fill(problem, notice("warning", "These results are not kept.", advice));
      }
    } catch (error) {
      const back = lastFinished() && button("Show the last finished run", showLastFinished, "quiet");
      say("Stopped. What was measured is kept below. ", back);
      if (!signal.aborted) fill(problem, failure("The benchmark broke off.", error, start));
    }
    control.setRunning((suite.disabled = false));
  }

  const start = () => void run();
  const stop = () => running?.abort();
  const control = startStop("Run the benchmark", start, stop);
  const explained = (title: string, about: string, content: HTMLElement) =>
    card(title, h("p", "hint", about), content);
  showLastFinished();

  return {
    element: page(
      "How fast is it on your device?",
      [
        "This is the suite of ",
        h("code", "", "brainfloat bench"),
        ", bf16 beside fp32. Halving the bytes helps where memory is the limit, as in decoding. It does not make a multiply faster.",
      ],
      h("div", "card controls bench-controls", suite, status, control.element),
      problem,
      explained(
        "Ceilings",
        "The most that this device does at all. Each percentage below is a share of the ceiling that limits that work. Data that stays in a cache can pass 100%.",
        ceilings,
      ),
      explained(
        "Single ops",
        "The time of one run, so the shorter bar of a pair is better. All but the products work on 16 million values.",
        kernels,
      ),
      explained(
        "Checks",
        "Every variant of every kernel runs on the GPU and on the CPU from the same inputs. The report has their speeds.",
        checks,
      ),
      explained(
        "A language model",
        "SmolLM2-135M's shape with random weights: a prompt of 128 tokens, then 32 more.",
        models,
      ),
      h(
        "section",
        "card",
        h("div", "row spread", h("h2", "card-title", "Report"), copy),
        h(
          "p",
          "hint",
          "Nothing has run on Apple hardware yet. If you have a Mac, please paste this into an issue, with its model and macOS version.",
        ),
        listing,
      ),
    ),
    leave: stop,
  };
}
