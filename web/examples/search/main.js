import { loadModel } from "./node_modules/brainfloat/dist/models.js";

const MODEL = "sentence-transformers/all-MiniLM-L6-v2";

const $ = (selector) => document.querySelector(selector);
/** The vector of each text that has been searched, so that a later search embeds only its query and new lines. */
const vectors = new Map();
let model;

function cosine(a, b) {
  const dot = (x, y) => x.reduce((sum, value, index) => sum + value * y[index], 0);
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
}

async function search(query, texts) {
  const fresh = texts.filter((text) => !vectors.has(text));
  const [wanted, ...embedded] = await model.embed([query, ...fresh], { truncate: true });
  fresh.forEach((text, index) => vectors.set(text, embedded[index]));
  const results = texts.map((text) => ({ text, score: cosine(wanted, vectors.get(text)) }));
  return results.sort((a, b) => b.score - a.score);
}

function itemOf({ text, score }) {
  const item = document.createElement("li");
  item.textContent = `${text} (${score.toFixed(2)})`;
  return item;
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const lines = $("#texts").value.split("\n");
  const texts = lines.map((line) => line.trim()).filter(Boolean);
  $("#error").textContent = "";
  try {
    $("#results").replaceChildren(...(await search($("#query").value, texts)).map(itemOf));
  } catch (error) {
    $("#error").textContent = error.message;
  }
};

try {
  model = await loadModel(MODEL, {
    onProgress({ phase, file, done }) {
      if (phase === "download")
        $("#status").textContent = `Downloading ${file}: ${(done / 1e6).toFixed(0)} MB`;
    },
  });
  $("#status").textContent = `Ready, on ${model.device.backend}.`;
  $("#search").disabled = false;
} catch (error) {
  $("#status").textContent = "The model did not load.";
  $("#error").textContent = error.message;
}
