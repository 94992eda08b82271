import { loadModel } from "./node_modules/brainfloat/dist/models.js";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SYSTEM = "You are a helpful assistant. Keep your answers short.";

const $ = (selector) => document.querySelector(selector);
let chat;

function showProgress({ phase, file, done, total }) {
  $("#status").textContent = phase === "download" ? `Downloading ${file}…` : "Loading the weights…";
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

/** What the user and the model write is added as text, and never as HTML. */
function addTurn(role, text) {
  const turn = document.createElement("p");
  turn.className = role;
  turn.textContent = text;
  $("#log").append(turn);
  return turn;
}

function setBusy(busy) {
  $("#send").disabled = $("#reset").disabled = busy;
  $("#stop").disabled = !busy;
  // A screen reader then reads the whole answer, and not each piece.
  $("#log").ariaBusy = busy;
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const message = $("#message").value;
  $("#message").value = $("#error").textContent = "";
  const before = chat.messages;
  const question = addTurn("user", message);
  const answer = addTurn("assistant", "");
  const controller = new AbortController();
  $("#stop").onclick = () => controller.abort();
  setBusy(true);
  try {
    for await (const { text } of chat.send(message, { signal: controller.signal })) answer.append(text);
  } catch (error) {
    if (!controller.signal.aborted) $("#error").textContent = error.message;
  }
  // A turn that failed, or was stopped before its first word, is not part of the conversation.
  if (chat.messages === before) {
    question.remove();
    answer.remove();
    $("#message").value ||= message;
  }
  setBusy(false);
  $("#message").focus();
};

$("#reset").onclick = () => {
  chat.reset();
  $("#log").replaceChildren();
  $("#error").textContent = "";
};

try {
  const model = await loadModel(MODEL, { onProgress: showProgress });
  chat = model.chat({ system: SYSTEM });
  $("#status").textContent = `Ready, on ${model.device.backend}.`;
  setBusy(false);
} catch (error) {
  $("#status").textContent = "The model did not load.";
  $("#error").textContent = error.message;
}
$("progress").hidden = true;
