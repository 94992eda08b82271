import { expect, fact, PATH, test } from "./site";

test.describe("the page", { tag: "@no-webgpu" }, () => {
  test("moves between views by keyboard and by Back, and keeps their state", async ({ site, page }) => {
    await site.open({ size: 64 });
    for (const key of ["Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    await page.getByLabel("Your number").fill("257");
    await expect(page).toHaveURL(/size=64&view=bits&number=257$/);
    await page.goBack();
    await expect(page.locator("[aria-current]")).toHaveText("Compare");
    await expect(fact(site.region("fp32"), "Memory")).toHaveText("49.2 kB");
    await page.goForward();
    await expect(page.getByLabel("Your number")).toHaveValue("257");
    await expect(page).toHaveTitle(/^Bits/);
  });

  test("has a menu for its theme, and its back end behind the badge", async ({ site, page }) => {
    await site.open({ view: "benchmark" });
    await site.button("Theme").press("Enter");
    await page.getByRole("radio", { name: "Dark" }).check();
    await expect(page.locator("html")).toHaveCSS("background-color", "rgb(14, 14, 19)");
    await page.locator(".badge").press("Enter");
    await site.expectUsable();
    await page.getByRole("radio", { name: "CPU" }).click();
    // The CPU is no fallback when it was asked for.
    await expect(page.locator(".badge")).toHaveAttribute("data-state", "ready");
    await expect(page).toHaveURL(/theme=dark&backend=cpu$/);
    await expect(page.locator("html")).toHaveCSS("background-color", "rgb(14, 14, 19)");
  });

  test("keeps its tabs apart on a phone with large text", async ({ site, page, context }) => {
    await page.setViewportSize({ width: 360, height: 800 });
    const session = await context.newCDPSession(page);
    await session.send("Page.setFontSizes", { fontSizes: { standard: 32 } });
    await site.open({ view: "models" });
    const boxes = await page.locator("header :is(a, .tool, .badge, .brand)").evaluateAll((parts) =>
      parts.map((part) => {
        const text = new Range();
        text.selectNodeContents(part);
        return (part.matches("a") ? text : part).getBoundingClientRect().toJSON() as DOMRect;
      }),
    );
    expect(boxes).toHaveLength(10);
    expect(boxes[1]?.height).toBeGreaterThan(26);
    const GAP = 4;
    for (const [i, a] of boxes.entries()) {
      expect([a.left >= 0, a.right <= 360]).toEqual([true, true]);
      const touching = (b: DOMRect) =>
        a.left < b.right + GAP && b.left < a.right + GAP && a.top < b.bottom && b.top < a.bottom;
      expect(boxes.slice(0, i).filter(touching)).toEqual([]);
    }
  });

  test("takes a double click for one", async ({ site, page }) => {
    await site.open({ view: "benchmark" });
    await site.button("Run the benchmark").dblclick();
    await expect(page.locator(".bars dt").first()).toBeVisible();
    await site.button("Stop").dblclick();
    await expect(site.button("Run the benchmark")).toBeVisible();
  });

  test("says in a visitor's words that its wasm did not come, and then shows the device", async ({
    site,
    page,
  }) => {
    site.expectedErrors = /status of 503/;
    site.server.intercept = (path, response) => path.endsWith(".wasm") && !!response.writeHead(503).end();
    await page.goto(`${site.server.origin}${PATH}?size=64`);
    await expect(page.locator(".badge")).toHaveText("No device");
    await expect(page.getByRole("alert")).toContainText("A part of this page did not arrive");
    await expect(page.getByRole("alert")).toContainText("wasmUrl");
    expect(await page.locator("body").innerText()).not.toMatch(/wasm|CSP/);
    site.server.intercept = undefined;
    await site.button("Try again").click();
    await expect(page.locator(".badge strong")).toHaveText("CPU");
    await expect(page.locator(".banner")).not.toContainText("No device");
  });

  test("says so when its own files do not come, and recovers", async ({ site, page }) => {
    site.expectedErrors = /status of 503/;
    await site.open({ size: 64 });
    site.server.intercept = (path, response) => path.endsWith(".js") && !!response.writeHead(503).end();
    await site.goTo("Bits");
    await expect(page.getByRole("alert")).toContainText("This view did not load");
    site.server.intercept = undefined;
    await site.button("Try again").click();
    await expect(page.getByLabel("Your number")).toHaveValue("0.1");
  });
});
