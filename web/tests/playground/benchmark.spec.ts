import { expect, fact, numberIn, test } from "./site";
import { storedV1 } from "./stored";

test(
  "the benchmark shows results as they come, stops, and gives a report",
  { tag: "@once" },
  async ({ site, page, context }) => {
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    await site.open({ view: "benchmark" });
    await expect(site.button("Copy the report")).toBeDisabled();
    await site.button("Run the benchmark").dblclick();
    await expect(page.getByRole("radio", { name: "Ops" })).toBeDisabled();
    await expect(page.locator(".bars dt").first()).toHaveText("copy");
    await site.button("Stop").click();
    await expect(page.getByText("What was measured is kept")).toBeVisible();
    await expect.poll(() => page.workers().length).toBe(1); // the badge's
    await site.expectUsable();

    await site.button("Copy the report").click();
    const report = await page.evaluate(() => navigator.clipboard.readText());
    expect(report).toContain("an unfinished run");
    expect(report).toMatch(new RegExp(`adapter: .* on ${site.backend.toLowerCase()}\n`));
    const row = (start: RegExp) =>
      (report.split("\n").find((line) => start.test(line)) ?? "").split("|").slice(1).map(Number);
    const [copyCeiling = NaN] = row(/^\| \d/);
    expect((await numberIn(fact(page, "Copying memory"))) / copyCeiling).toBeCloseTo(1, 1);
    // A copy reads and writes 4096² values of two bytes.
    const [, , milliseconds = NaN, gbPerS = NaN] = row(/^\| copy +\| bf16/);
    expect((milliseconds * gbPerS * 1e6) / (4 * 4096 ** 2)).toBeCloseTo(1, 2);
  },
);

test("a finished run is kept until the next one finishes", { tag: "@no-webgpu" }, async ({ site, page }) => {
  await storedV1(site);
  await site.open({ view: "benchmark", suite: "checks" });
  const report = page.getByRole("group", { name: "Report" });
  await expect(page.getByText(/results of \d+ Jan 2027/)).toBeVisible();
  await expect(fact(page, "Arithmetic")).toHaveText("2,000 GFLOP/s");
  await expect(page.locator(".bars dd").first()).toHaveText(/^bf161\sms84%$/);
  await expect(report).toContainText(
    /An earlier browser.*matmul_tiled \| passed.*\| 84% .*\| 40% .*\| 54% /s,
  );
  await site.expectUsable();

  await site.button("Run the benchmark").click();
  await site.goTo("Bits");
  await site.goTo("Benchmark");
  await site.button("Show the last finished run").click();
  await expect(report).toContainText("An earlier browser");

  await site.button("Run the benchmark").click();
  await expect(page.getByText("Finished.")).toBeVisible();
  await expect(page.getByRole("radio", { name: "Ops" })).toBeEnabled();
  const finished = await report.innerText();
  expect(finished).toMatch(/in a browser\n.*on cpu\n/s);
  await page.reload();
  await expect(report).toHaveText(finished);
});
