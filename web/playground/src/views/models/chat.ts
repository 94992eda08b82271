// A conversation with the page's model. Each answer is followed by an audit of its prompt.

import type { Message, Model } from "brainfloat/models";
import { wasStopped } from "../../jobs/runner";
import { stop } from "../../settings";
import { button, segmented, slider, startStop } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { counted, figure } from "../../ui/figures";
import { card, progress, tag } from "../../ui/layout";
import { codeOf, failure, messageOf } from "../../ui/notice";
import { activations } from "./activations";
import { presetOf } from "./presets";
import { format, reload, type Source, state, watch } from "./session";

const LENGTHS = [12, 32, 64, 128, 256, 512, 1024];
/** An audit runs the prompt again with this much of an answer, and cannot be stopped. */
const AUDITED_TOKENS = 4;

/** Whether the model takes only plain text, as T5 and base models do. */
const hasNoTemplate = (error: unknown) => /no chat template/.test(messageOf(error));

export function chat(): HTMLElement[] {
  const maxTokens = stop("tokens", LENGTHS, 128);
  const log = h("div", {
    class: "scroller chat-log",
    role: "log",
    tabindex: 0,
    "aria-label": "Conversation",
  });
  const input = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Ask something" });
  const plot = h("div");
  let history: Message[] = [];
  let answering: AbortController | undefined;
  let [source, model]: [Source?, Model?] = [];
  /** The last question, which is asked again when the model comes back in another format. */
  let last: { question: string; before: Message[] } | undefined;

  function append(...children: HTMLElement[]): void {
    log.querySelector(".empty")?.remove();
    log.append(...children);
    log.scrollTop = log.scrollHeight;
  }

  /** Streams an answer into `bubble`, and keeps `meter` up to date. */
  async function stream(
    model: Model,
    prompt: string | Message[],
    signal: AbortSignal,
    bubble: HTMLElement,
    meter: HTMLElement,
  ) {
    const raw = typeof prompt === "string";
    const answer = model.generate(prompt, {
      maxTokens: maxTokens.value,
      temperature: 0,
      raw,
      signal,
      onPrompt: ({ read, total }) =>
        fill(meter, read < total && `Reading the prompt: ${read} of ${total} tokens`),
    });
    let started = 0;
    for await (const { text } of answer) {
      const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
      // The first token also waits for the prompt, so the clock starts at it.
      started ||= performance.now();
      const rate = ((answer.tokens.length - 1) * 1000) / (performance.now() - started);
      bubble.append(text);
      fill(
        meter,
        counted(answer.tokens.length, "token"),
        rate > 0 && rate < Infinity && ` · ${figure(rate)} tokens/s`,
      );
      if (following) log.scrollTop = log.scrollHeight;
    }
    if (answer.tokens.length === 0) fill(meter, "An empty answer");
    if (answer.stopReason === "length") meter.append(" · reached the length limit");
    if (answer.stopReason === "context") meter.append(" · the context is full");
  }

  async function audit(model: Model, prompt: string | Message[], signal: AbortSignal): Promise<void> {
    const show = (content: HTMLElement) => !signal.aborted && fill(plot, content);
    if (!plot.querySelector(".columns")) show(h("div", "empty", progress("Measuring each layer…")));
    try {
      show(
        activations(
          await model.audit(prompt, { maxTokens: AUDITED_TOKENS, raw: typeof prompt === "string" }),
        ),
      );
    } catch (error) {
      show(failure("The layers could not be measured.", error));
    }
  }

  async function ask(model: Model, question: string, before: Message[]): Promise<void> {
    const { signal } = (answering = new AbortController());
    const messages = [...before, { role: "user", content: question }];
    const [bubble, meter] = [h("p", "bubble"), h("span", "", "Reading the prompt…")];
    const turn = h(
      "div",
      { class: "answer", "aria-busy": "true" },
      bubble,
      h("p", "hint", tag(model.device.dtype), " · ", meter),
    );
    [last, history] = [{ question, before }, before];
    // What an earlier failure offered to do is out of date.
    for (const actions of log.querySelectorAll(".notice .row")) {
      if (actions.contains(document.activeElement)) input.focus();
      actions.remove();
    }
    append(turn);
    send.setRunning(true);

    let prompt: string | Message[] = messages;
    let measurable = true;
    try {
      await stream(model, prompt, signal, bubble, meter).catch((error: unknown) => {
        if (!hasNoTemplate(error)) throw error;
        return stream(model, (prompt = question), signal, bubble, meter);
      });
    } catch (error) {
      const [code, stopped] = [codeOf(error), wasStopped(error) || signal.aborted];
      measurable = code === "overflow";
      if (!bubble.textContent) fill(meter, stopped ? "Stopped" : "No answer");
      else if (stopped) meter.append(" · stopped");
      if (!stopped) turn.insertBefore(explain(error, code), turn.lastChild);
      append();
    }
    turn.ariaBusy = "false";
    if (answering.signal !== signal) return;
    send.setRunning(false);
    // A new chat has taken the answer off the page.
    if (bubble.textContent && log.contains(turn))
      history = [...messages, { role: "assistant", content: bubble.textContent }];
    if (measurable) await audit(model, prompt, signal);
  }

  function explain(error: unknown, code: string): HTMLElement {
    if (code === "overflow")
      return failure(
        "The model overflowed.",
        messageOf(error).replace(/^overflow: /, ""),
        undefined,
        format.value === "f16" && button("Ask again in bf16", () => formats.querySelector("input")?.click()),
      );
    if (code === "context")
      return failure("The conversation is too long.", error, undefined, button("Start a new chat", clear));
    return failure("The answer failed.", error, reload);
  }

  function submit(): void {
    const question = input.value.trim();
    if (!model || !question || log.querySelector('[aria-busy="true"]')) return;
    input.value = "";
    append(h("p", "bubble question", question));
    void ask(model, question, history);
  }

  function clear(): void {
    answering?.abort();
    [history, last] = [[], undefined];
    fill(
      log,
      h(
        "p",
        "empty",
        model
          ? "Ask something. Then switch the format, and the same question is asked again."
          : "Choose a model and load it to begin.",
      ),
    );
    fill(
      plot,
      h("p", "empty", "After each answer, this plots every layer's largest activation against 65,504."),
    );
  }

  const send = startStop("Send", submit, () => answering?.abort());
  const formats = segmented(
    "Format of weights and activations",
    format,
    { bf16: "bf16", f16: "fp16", f32: "fp32" },
    reload,
  );
  const length = slider({
    label: "Longest answer",
    setting: maxTokens,
    stops: LENGTHS,
    describe: (n) => counted(n, "token"),
  });
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };

  clear();
  watch(() => {
    const previous = model;
    model = state.phase === "ready" ? state.model : undefined;
    send.element.disabled = !model;
    if (state.phase !== "ready") return answering?.abort();
    if (state.source === source && last) {
      // Not for a change of adapter, which happens out of sight and would compete with its training.
      if (model !== previous) void ask(state.model, last.question, last.before);
      return;
    }
    source = state.source;
    clear();
    input.value ||= presetOf(source.place)?.prompt ?? "";
  });

  return [
    h(
      "section",
      "card",
      h("div", "row spread", h("h2", "card-title", "Chat"), button("New chat", clear, "quiet")),
      h("div", "chat-settings", formats, length.element),
      log,
      h("div", "entry", input, send.element),
    ),
    card("Largest activation in each layer", plot),
  ];
}
