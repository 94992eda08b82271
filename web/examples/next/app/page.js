"use client";

// The server imports these too, which touches neither `window` nor the GPU.
import { createDevice } from "brainfloat";
import { loadModel } from "brainfloat/models";
import { useEffect, useState } from "react";

async function run(signal, show) {
  const query = new URLSearchParams(location.search);
  const backend = query.get("backend") ?? "auto";

  const device = await createDevice({ backend });
  const sum = await device.scope(() =>
    device
      .tensor([1, 2])
      .add(device.tensor([3, 4]))
      .toArray(),
  );
  show("sum", `${sum} on ${device.info.backend}`);
  device.dispose();

  const model = await loadModel(query.get("model") ?? "HuggingFaceTB/SmolLM2-135M-Instruct", {
    backend,
    signal,
  });
  try {
    const answer = model.generate("Why is the sky blue?", { maxTokens: 12, temperature: 0, signal });
    while (!(await answer.next()).done) show("answer", answer.text);
    show("status", `done on ${model.device.backend}`);
  } finally {
    model.dispose();
  }
}

export default function Page() {
  const [shown, setShown] = useState({});
  useEffect(() => {
    const controller = new AbortController();
    const show = (id, text) => controller.signal.aborted || setShown((shown) => ({ ...shown, [id]: text }));
    run(controller.signal, show).catch((error) => show("status", error.message));
    return () => controller.abort();
  }, []);
  return (
    <main>
      <p id="sum">{shown.sum}</p>
      <pre id="answer">{shown.answer}</pre>
      <p id="status">{shown.status}</p>
    </main>
  );
}
