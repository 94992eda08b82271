import { readFileSync } from "node:fs";
import { chat, inRepository, TINY } from "../page";
import { expect, fact, MARKUP, numberIn, type Site, test } from "./site";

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
    await site.open({ view: "models" });
    // The race's worker is held back, so that its first lap cannot come.
    site.server.intercept = (path) => path.endsWith(".wasm");
    await site.goTo("Train");
    await expect(page.getByLabel("Steps", { exact: true })).toHaveAttribute("aria-valuetext", "Automatic");
    site.server.intercept = undefined;
    await site.button("Stop").click();
    await site.button("Race again").click();
    await expect(page.getByText(/^Step \d+ of (100|300|600|1,000)$/)).toBeVisible();
    await page.getByLabel("Steps", { exact: true }).press("End");
    await expect(page.getByText(/^Step \d+ of 5,000$/)).toBeVisible();
    await site.button("Stop").click();
    await expect(site.button("Race again")).toBeVisible();
    await expect.poll(() => page.workers().length).toBe(1); // the badge's
  },
);

/** Leaving the view ends its race, which would only slow a test down. */
async function goToTraining(site: Site): Promise<void> {
  for (const view of ["Train", "Models", "Train"]) await site.goTo(view);
}

test(
  "LoRA learns pasted examples, and its adapter chats, downloads and stays",
  { tag: "@once" },
  async ({ site, page }) => {
    site.expectedErrors = /status of 404/;
    await site.loadModel({ format: "f32", steps: 100, "lora-steps": 10, "lora-rate": 0.01, rank: 4 });
    await goToTraining(site);
    await page.getByLabel("Examples").fill(
      JSON.stringify({
        messages: [
          { role: "user", content: chat.prompt },
          { role: "assistant", content: "zzzzzzzzzzzzzzzz" },
        ],
      }),
    );
    await site.button("Fine-tune").dblclick();
    await expect(page.getByText("This run made Adapter 1.")).toBeVisible();
    const [first = NaN, last = NaN] = (await fact(page, "Loss").last().innerText()).split(" to ").map(Number);
    expect(last).toBeLessThan(first / 2);

    const download = async (name: string) => {
      const [file] = await Promise.all([
        page.waitForEvent("download"),
        page.getByRole("link", { name }).click(),
      ]);
      return readFileSync(await file.path());
    };
    const [config, weights] = [
      await download("adapter_config.json"),
      await download("adapter_model.safetensors"),
    ];
    expect(JSON.parse(config.toString())).toMatchObject({ peft_type: "LORA", r: 4 });
    await site.expectUsable();

    const expectAnswerBy = async (adapter: string | undefined) => {
      await site.button("New chat").click();
      const answer = await site.ask(chat.prompt);
      await expect(answer.locator(".hint")).toHaveText(
        new RegExp(`^fp32 · ${adapter ? `${adapter} · ` : ""}12 tokens`),
      );
      expect(await answer.locator(".bubble").textContent()).toContain(adapter ? "zzzz" : chat.text);
    };

    // It stays on after a run with a typo, a failed check, an unload and a reload.
    await page.getByLabel("Examples").fill('{"text": "a"}\n{"text": ');
    await site.button("Fine-tune").click();
    await expect(page.getByRole("alert")).toContainText("line 2");
    await page.getByRole("link", { name: "Chat with it" }).click();
    await site.check("/nobody/nothing");
    await expectAnswerBy("Adapter 1");
    await site.check(TINY);
    await site.button("Unload").click();
    await site.button(/^Load .* from the cache$/).click();
    await expect(fact(page, "Adapter")).toHaveText("Adapter 1");
    await page.reload();
    await site.button(/^Load .* from the cache$/).click();
    await expect(fact(page, "Adapter")).toHaveText("Adapter 1");
    await expectAnswerBy("Adapter 1");

    await site.button("Take off Adapter 1").click();
    await expectAnswerBy(undefined);
    await site.goTo("Train");
    await expect(page.locator(".lora-start p")).toHaveText(`On ${TINY}`);
    await site.goTo("Models");

    // The downloaded files load again, under the names that a browser gives a second copy.
    await site.drop(["adapter_config (1).json", config], ["adapter_model (1).safetensors", weights]);
    await expect(fact(page, "Adapter")).toHaveText("Adapter 2");
    await expectAnswerBy("Adapter 2");
    await site.answerDialog("accept", () => site.button("Delete Adapter 2").click());
    await expect(fact(page, "Adapter")).toHaveCount(0);
    await expect(site.region("Adapters").getByRole("listitem")).toHaveCount(1);
    await page.reload();
    await expect(site.region("Adapters").locator("strong")).toHaveText(["Adapter 1"]);
  },
);

test(
  "dropped examples train, and a run that is ended keeps what it has learnt",
  { tag: "@no-webgpu" },
  async ({ site, page }) => {
    await site.loadModel({ steps: 100, "lora-steps": 5 });
    await goToTraining(site);
    await site.drop(["model.pt", readFileSync(inRepository("tests/fixtures/files/archive.npz"))]);
    await expect(page.getByRole("alert")).toContainText("model.pt is not a text file");
    await site.drop([`${MARKUP}.jsonl`, '{"text": "fine"}\n{"text": \n']);
    await expect(page.getByText(`${MARKUP}.jsonl`)).toBeVisible();
    await site.button("Fine-tune").click();
    await expect(page.getByRole("alert")).toContainText("line 2");
    await expect(page.locator("#injected")).toHaveCount(0);

    await site.drop(["notepad.JSONL", '\uFEFF{"prompt": "a", "completion": "b"}\r\n\r\n{"text": "cd"}\r\n']);
    await expect(page.getByText("notepad.JSONL")).toBeVisible();
    await site.button("Fine-tune").click();
    await expect(fact(page, "Examples")).toHaveText("2");

    await site.button("Paste examples instead").click();
    await page.getByLabel("Training steps").press("End");
    const startLongRun = async () => {
      await site.button("Fine-tune").click();
      await expect(page.getByRole("progressbar", { name: /^Step \d+ of 500/ })).toBeVisible();
    };
    await startLongRun();
    await site.button("Stop").click();
    await expect(page.getByText("Stopped. What this run had learnt became Adapter 2.")).toBeVisible();
    await expect(site.button("Take off Adapter 1")).toBeVisible();
    await site.button("Put on Adapter 2").click();
    await expect(page.getByText("which now has Adapter 2 on")).toBeVisible();
    await site.expectUsable();

    // Whatever else would end a run asks first.
    await startLongRun();
    await site.goTo("Models");
    const toF32 = () => page.getByRole("radio", { name: "fp32" }).click();
    for (const act of [toF32, () => site.button("Unload").click()]) {
      expect(await site.answerDialog("dismiss", act)).toContain("This stops the fine-tune");
    }
    await site.answerDialog("dismiss", () => page.evaluate(() => location.reload()));
    await expect(page.getByRole("radio", { name: "bf16", exact: true })).toBeChecked();
    await expect(site.button("Put on Adapter 2")).toBeDisabled();
    await site.answerDialog("accept", toF32);
    await expect(fact(page, "Weights")).toContainText("fp32");
    await expect(fact(page, "Adapter")).toHaveText("Adapter 2");
    await expect(page.getByRole("listitem", { name: "Adapter 3" })).toContainText(/ended after \d+ steps?/);
  },
);
