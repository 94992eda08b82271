import { readFileSync } from "node:fs";
import { chat } from "../page";
import { expect, fact, MARKUP, numberIn, test } from "./site";

test("stochastic rounding keeps up with fp32, and nearest falls behind", async ({ site, page }) => {
  await site.open({ view: "train", steps: 100, rate: 0.0005 });
  await expect(page.getByText("Step 100 of 100")).toBeVisible();
  const lanes = ["fp32", "bf16, nearest", "bf16, stochastic"].map((name) => site.region(name));
  const [wide = NaN, nearest = NaN, stochastic = NaN] = await Promise.all(
    lanes.map((lane) => numberIn(fact(lane, "Loss"))),
  );
  expect(Math.abs(stochastic / wide - 1)).toBeLessThan(0.05);
  expect(nearest / wide).toBeGreaterThan(1.2);
  // 1,184 weights
  await expect(fact(page, "Weights")).toHaveText(["4.74 kB", "2.37 kB", "2.37 kB"]);
  await expect(site.button("Fine-tune")).toBeDisabled();
  await site.expectUsable();
});

test(
  "a slider starts the race anew, and Stop ends its worker",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.open({ view: "train" });
    await expect(page.getByText(/^Step \d+ of (100|300|600|1,000)$/)).toBeVisible();
    await page.getByLabel("Steps", { exact: true }).press("End");
    await expect(page.getByText(/^Step \d+ of 5,000$/)).toBeVisible();
    await site.button("Stop").click();
    await expect(site.button("Race again")).toBeVisible();
    await expect.poll(() => page.workers().length).toBe(1); // the badge's
  },
);

test(
  "LoRA learns pasted examples, and its adapter downloads and chats",
  { tag: "@once" },
  async ({ site, page }) => {
    await site.loadModel({ format: "f32", steps: 100, "lora-steps": 10, "lora-rate": 0.01, rank: 4 });
    // Leaving the view ends its race, which would only slow this down.
    for (const view of ["Train", "Models", "Train"]) await site.goTo(view);
    await page.getByLabel("Examples").fill(
      JSON.stringify({
        messages: [
          { role: "user", content: chat.prompt },
          { role: "assistant", content: "zzzzzzzzzzzzzzzz" },
        ],
      }),
    );
    await site.button("Fine-tune").click();
    await expect(page.getByRole("link", { name: "Chat with it" })).toBeVisible();
    const [first = NaN, last = NaN] = (await fact(page, "Loss").last().innerText()).split(" to ").map(Number);
    expect(last).toBeLessThan(first / 2);

    const download = async (name: string) => {
      const [file] = await Promise.all([
        page.waitForEvent("download"),
        page.getByRole("link", { name }).click(),
      ]);
      return readFileSync(await file.path());
    };
    expect(JSON.parse((await download("adapter_config.json")).toString())).toMatchObject({
      peft_type: "LORA",
      r: 4,
    });
    expect((await download("adapter_model.safetensors")).includes("lora_B.weight")).toBe(true);
    await site.expectUsable();

    await page.getByRole("link", { name: "Chat with it" }).click();
    await expect((await site.ask(chat.prompt)).locator(".bubble")).toContainText("zzzz");
    await site.button("Remove").click();
    await expect(site.button("Remove")).toHaveCount(0);
    await site.button("New chat").click();
    expect(await (await site.ask(chat.prompt)).locator(".bubble").textContent()).toBe(chat.text);
  },
);

test(
  "dropped examples train, a wrong line is named, and a run stops",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.loadModel({ steps: 100, "lora-steps": 5 });
    await site.drop([`${MARKUP}.jsonl`, '{"text": "fine"}\n{"text": \n']);
    await expect(page.getByText(`${MARKUP}.jsonl`)).toBeVisible();
    await site.button("Fine-tune").click();
    await expect(page.getByRole("alert")).toContainText("line 2");

    await site.drop(["notepad.JSONL", '\uFEFF{"prompt": "a", "completion": "b"}\r\n\r\n{"text": "cd"}\r\n']);
    await site.button("Fine-tune").click();
    await expect(fact(page, "Examples")).toHaveText("2");
    const earlier = page.getByText("From an earlier run:");
    await expect(earlier).toHaveCount(0);

    await site.drop(["wrong.jsonl", "{"]);
    await site.button("Fine-tune").click();
    await expect(earlier).toBeVisible();
    const weights = page.getByRole("link", { name: "adapter_model.safetensors" });
    const finished = await weights.getAttribute("href");

    await site.button("Paste examples instead").click();
    await page.getByLabel("Training steps").press("End");
    await site.button("Fine-tune").click();
    await expect(page.getByRole("progressbar", { name: /^Step \d+ of 500/ })).toBeVisible();
    await site.button("Stop").last().click();
    await expect(page.getByText("Stopped. This run's last good adapter is below.")).toBeVisible();
    await expect(earlier).toHaveCount(0);
    await expect(weights).not.toHaveAttribute("href", finished ?? "");
    await site.expectUsable();
    await site.button("Use this adapter").click();
    await expect(page.getByRole("link", { name: "Chat with it" })).toBeVisible();
    await expect(page.locator("#injected")).toHaveCount(0);

    // Unloading the model stops a run too.
    const stopped = await weights.getAttribute("href");
    await site.button("Fine-tune").click();
    await expect(page.getByRole("progressbar", { name: /^Step \d+ of 500/ })).toBeVisible();
    await site.goTo("Models");
    await site.button("Unload").click();
    await site.goTo("Train");
    await expect(page.getByText("Stopped. This run's last good adapter is below.")).toBeVisible();
    await expect(weights).not.toHaveAttribute("href", stopped ?? "");
  },
);
