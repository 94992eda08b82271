// Search by meaning in the visitor's own text. It has a model of its own, beside the one that chats.

import { loadModel } from "brainfloat/models";
import { wasStopped } from "../../../jobs/runner";
import { backend, DEFAULT_EMBEDDER, embedder, linkedEmbedder, withoutSecrets } from "../../../settings";
import { field, startStop } from "../../../ui/controls";
import { fill, h } from "../../../ui/dom";
import { count, counted } from "../../../ui/figures";
import { progress, section } from "../../../ui/layout";
import { failure } from "../../../ui/notice";
import { modelOffer } from "../offer";
import { type Source, typedSource } from "../source";
import { progressOf, waitOf, warningOf } from "../status";
import { corpus } from "./corpus";
import { type Match, Ranker } from "./ranker";
import "./style.css";

const SHOWN = 5;
const SCORE = new Intl.NumberFormat("en-US", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
  signDisplay: "negative",
});

function listed(matches: Match[]): HTMLElement[] {
  const best = matches.slice(0, SHOWN);
  const item = ({ passage, similarity }: Match) =>
    h("li", "", h("span", "verdict", SCORE.format(similarity).replace("-", "−")), h("p", "", passage));
  const about = `The nearest ${count(best.length)} of ${counted(matches.length, "passage")}. A similarity of 1 is the same meaning.`;
  return [h("p", { class: "hint", role: "status" }, about), h("ol", "matches", best.map(item))];
}

/** `onLoaded` hears that a load has ended, which may have changed the cache. */
export function search(onLoaded: () => void) {
  const texts = corpus();
  const query = h("input", {
    type: "search",
    required: true,
    value: "Growing vegetables",
  });
  const name = h("input", {
    type: "text",
    autocapitalize: "off",
    spellcheck: "false",
    value: linkedEmbedder,
  });
  const [outcome, caution] = [h("div", "stack found"), h("div")];
  const offer = modelOffer((source) => void run(source));
  let loaded: { key: string; ranker: Ranker } | undefined;
  let running: AbortController | undefined;

  function release(): void {
    loaded?.ranker.dispose();
    loaded = undefined;
  }

  async function open({ key, place }: Source, signal: AbortSignal): Promise<Ranker> {
    release();
    fill(caution);
    fill(outcome, progressOf(undefined));
    const model = await loadModel(place, {
      backend: backend.value,
      signal,
      onProgress: (step) => fill(outcome, progressOf(step)),
      onWarning: (message) =>
        message.startsWith("waiting") ? fill(outcome, waitOf(message)) : fill(caution, warningOf(message)),
    }).finally(onLoaded);
    loaded = { key, ranker: new Ranker(model) };
    if (model.embeddingSize === null)
      throw new Error(`this is not an embedding model, as ${DEFAULT_EMBEDDER} is`);
    return loaded.ranker;
  }

  async function run(source: Source): Promise<void> {
    const { signal } = (running = new AbortController());
    offer.say();
    control.setRunning(true);
    try {
      const passages = texts.passages();
      const ranker = loaded?.key === source.key ? loaded.ranker : await open(source, signal);
      const show = (done: number) =>
        fill(
          outcome,
          progress(
            `Reading the text: ${count(done)} of ${counted(passages.length, "passage")}`,
            done / passages.length,
          ),
        );
      fill(outcome, listed(await ranker.rank(query.value, passages, signal, show)));
    } catch (error) {
      if (wasStopped(error)) fill(outcome, h("p", "hint", "Stopped. The next search goes on from here."));
      else fail(error);
    }
    running = undefined;
    control.setRunning(false);
  }

  /** The next search loads the model again, since its device may be what failed. */
  function fail(error: unknown): void {
    release();
    fill(outcome, failure("The search did not run.", error));
  }

  /** A model that is not on the device yet waits for the visitor to accept its size. */
  async function start(): Promise<void> {
    if (running || !query.reportValidity()) return;
    const source = typedSource(name.value || DEFAULT_EMBEDDER);
    embedder.value = withoutSecrets(source.place);
    if (loaded?.key !== source.key) {
      fill(outcome, h("p", "empty", "The search starts once its model is on this device."));
      if (!(await offer.show(source))?.cached) return;
    }
    await run(source);
  }

  const submit = () => void start().catch(fail);
  const control = startStop("Search", submit, () => running?.abort());
  query.onkeydown = name.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) submit();
  };
  name.oninput = () => offer.say();
  name.placeholder = DEFAULT_EMBEDDER;
  fill(outcome, h("p", "empty", "The passages that are nearest in meaning appear here."));

  const element = section(
    "Search your own text",
    "An embedding model turns each passage into a vector, and finds those that mean what you ask, whatever their words. The text stays on this device.",
    h(
      "div",
      "halves",
      texts.element,
      h(
        "div",
        "card",
        field("Embedding model", name),
        h("div", "entry", field("What to look for", query), control.element),
        offer.element,
        caution,
        outcome,
      ),
    ),
  );
  const take = (files: File[]) => {
    texts.take(files);
    element.scrollIntoView();
  };
  return { element, take };
}
