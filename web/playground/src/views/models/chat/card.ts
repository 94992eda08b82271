// A conversation with the page's model. Each answer is followed by an audit of its question.

import type { GenerateOptions, Generation, Message, Model, Prompt } from "brainfloat/models";
import { wasStopped } from "../../../jobs/runner";
import { button, startStop } from "../../../ui/controls";
import { fill, h } from "../../../ui/dom";
import { codeOf, failure, messageOf } from "../../../ui/notice";
import { loadSwitch, reload } from "../consent";
import { presetOf } from "../presets";
import { adapterInUse, format, ready, type Ready, state, watch } from "../session";
import { answerTurn, remarksOn } from "./answer";
import { auditCard } from "./audit";
import { answerSettings } from "./settings";
import "./style.css";

/** With its seed, a question that is asked again in another format gets the same draws. */
interface Question {
  text: string;
  before: Message[];
  seed: number;
}

/** Whether the model takes only plain text, as T5 and base models do. */
const hasNoTemplate = (error: unknown) => /no chat template/.test(messageOf(error));

/** What an empty conversation says. */
function invitation(): string {
  if (state.phase === "loading") return "The model is loading…";
  if (state.phase !== "ready") return "Choose a model and load it to begin.";
  return state.limits.chat ?? "Ask something. Then switch the format, and the same question is asked again.";
}

export function chat(): HTMLElement[] {
  const [settings, audit] = [answerSettings(), auditCard()];
  const log = h("div", {
    class: "scroller chat-log",
    role: "log",
    tabindex: 0,
    "aria-label": "Conversation",
  });
  const input = h("textarea", { rows: 1, "aria-label": "Message", placeholder: "Ask something" });
  let history: Message[] = [];
  let answering: AbortController | undefined;
  /** The model that the conversation is with. It may have been unloaded since. */
  let partner: Ready | undefined;
  /** The last question, which is asked again when the model comes back in another format. */
  let last: Question | undefined;

  function append(...children: HTMLElement[]): void {
    log.querySelector(".empty")?.remove();
    log.append(...children);
    log.scrollTop = log.scrollHeight;
  }

  /** Keeps the end of the log in sight during `change`, unless the visitor has scrolled up. */
  function following(change: () => void): void {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  /** What an earlier failure offered to do is out of date. */
  function withdrawOffers(): void {
    for (const actions of log.querySelectorAll(".notice .row")) {
      if (actions.contains(document.activeElement)) input.focus();
      actions.remove();
    }
  }

  async function ask(model: Model, question: Question): Promise<void> {
    const { signal } = (answering = new AbortController());
    const messages = [...question.before, { role: "user", content: question.text }];
    const { sampling, template } = settings.values();
    const turn = answerTurn(model.device.dtype);
    [last, history] = [question, question.before];
    withdrawOffers();
    append(turn.element);
    send.setRunning(true);

    let [prompt, options]: [Prompt, GenerateOptions] = [messages, template];
    let answer: Generation | undefined;
    const stream = async () => {
      answer = model.generate(prompt, {
        ...sampling,
        ...options,
        seed: question.seed,
        signal,
        onPrompt: turn.showPrompt,
      });
      const streaming = answer;
      while (!(await streaming.next()).done) following(() => turn.show(streaming, !!options.raw));
      return streaming;
    };
    // An audit cannot reuse what the model has read. So it takes the whole conversation only to find an overflow.
    let audited: Prompt | undefined;
    try {
      const adapter = await adapterInUse();
      if (adapter) turn.nameAdapter(adapter.name);
      const whole = await stream().catch((error: unknown) => {
        if (!hasNoTemplate(error)) throw error;
        [prompt, options] = [question.text, { raw: true }];
        return stream();
      });
      audited = question.text;
      const unread = options.raw && (template.system || question.before.length > 0);
      turn.end([
        ...remarksOn(whole),
        ...(unread ? ["it has no chat template, and read only this message"] : []),
      ]);
    } catch (error) {
      if (codeOf(error) === "overflow") audited = prompt;
      if (wasStopped(error) || signal.aborted) turn.end(["stopped"]);
      else following(() => turn.end(["failed"], explain(error)));
    }
    if (answering.signal !== signal) return;
    send.setRunning(false);
    // A new chat has taken the answer off the page.
    if (answer?.content && log.contains(turn.element)) history = [...messages, answer.toMessage()];
    if (audited) await audit.measure(model, audited, { ...options, signal });
  }

  function explain(error: unknown): HTMLElement {
    if (codeOf(error) === "overflow") {
      const inBf16 = button("Ask again in bf16", () => formats.querySelector("input")?.click());
      return failure("The model overflowed.", error, undefined, format.value === "f16" && inBf16);
    }
    if (codeOf(error) === "context")
      return failure("The conversation is too long.", error, undefined, button("Start a new chat", clear));
    return failure("The answer failed.", error, () => void reload());
  }

  function submit(): void {
    const [text, loaded] = [input.value.trim(), ready()];
    if (!loaded || loaded.limits.chat || !text || log.querySelector('[aria-busy="true"]')) return;
    input.value = "";
    append(h("p", "bubble question", text));
    void ask(loaded.model, { text, before: history, seed: Math.floor(Math.random() * 2 ** 32) });
  }

  function clear(): void {
    answering?.abort();
    [history, last] = [[], undefined];
    fill(log, h("p", "empty", invitation()));
    audit.clear();
  }

  /** What the visitor has typed stays, and another model's sample does not. */
  function offerSample(before: Ready | undefined, now: Ready): void {
    const sampleOf = (loaded?: Ready) => presetOf(loaded?.source.place)?.prompt ?? "";
    if (!input.value || input.value === sampleOf(before)) input.value = sampleOf(now);
  }

  const send = startStop("Send", submit, () => answering?.abort());
  const formats = loadSwitch("Format of weights and activations", format, {
    bf16: "bf16",
    f16: "fp16",
    f32: "fp32",
  });
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };

  watch(() => {
    const [before, now] = [partner, ready()];
    send.element.disabled = !now || !!now.limits.chat;
    if (!now) {
      answering?.abort();
      if (!last && log.textContent !== invitation()) clear();
    } else if (now.model !== before?.model) {
      partner = now;
      if (last && now.source.key === before?.source.key && !now.limits.chat) return void ask(now.model, last);
      clear();
      offerSample(before, now);
    }
  });

  return [
    h(
      "section",
      "card",
      h("div", "row spread", h("h2", "card-title", "Chat"), button("New chat", clear, "quiet")),
      h("div", "chat-settings", formats, settings.length),
      settings.folded,
      log,
      h("div", "entry", input, send.element),
    ),
    audit.element,
  ];
}
