// The built playground, served under a sub-path. A test fails on any console error, or request to another server.

import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { AxeBuilder } from "@axe-core/playwright";
import { test as base, expect as baseExpect, type Locator, type Page } from "@playwright/test";
import { inRepository, type Settings, TINY } from "../page";
import { Server } from "../server";

export const PATH = "/some/sub/path/";
export const expect = baseExpect.configure({ timeout: 120_000 });

export async function serveSite(): Promise<Server> {
  const server = await Server.start();
  server.mounts[PATH] = inRepository("web/playground/dist");
  server.mounts["/fixtures/"] = inRepository("tests/fixtures");
  return server;
}

export class Site {
  /** What the browser itself logs for a request that a test makes fail. */
  expectedErrors: RegExp | undefined;

  constructor(
    readonly page: Page,
    readonly server: Server,
    readonly webgpu: boolean,
  ) {}

  /** How the page names the back end that it should be on. */
  get backend(): string {
    return this.webgpu ? "WebGPU" : "CPU";
  }

  async open(settings: Record<string, string | number> = {}, fragment = ""): Promise<void> {
    const query = new URLSearchParams({ ...(this.webgpu && { backend: "gpu" }), ...settings });
    await this.page.goto(`${this.server.origin}${PATH}?${query}${fragment}`);
    await expect(this.page.locator(".badge strong")).toHaveText(this.backend);
  }

  async goTo(view: string): Promise<void> {
    await this.page.getByRole("navigation").getByRole("link", { name: view }).click();
    await expect(this.page.locator(`main:not([aria-busy="true"])`)).toBeVisible();
  }

  button(name: string | RegExp): Locator {
    return this.page.getByRole("button", { name, exact: true });
  }

  region(name: string): Locator {
    return this.page.getByRole("region", { name, exact: true });
  }

  /** Opens the Models view, and loads a model from this server. */
  async loadModel(settings: Record<string, string | number> = {}): Promise<void> {
    await this.open({ view: "models", model: TINY, tokens: 12, ...settings });
    await this.button(/^Download/).click();
    await expect(fact(this.page.getByRole("main"), "Runs on")).toHaveText(this.backend);
  }

  /** Gives the finished answer. */
  async ask(question: string): Promise<Locator> {
    const answer = this.page.locator(".answer").nth(await this.page.locator(".answer").count());
    await this.page.getByLabel("Message").fill(question);
    await this.page.keyboard.press("Enter");
    await expect(answer).toHaveAttribute("aria-busy", "false");
    return answer;
  }

  /** Does `act`, which has to make the page ask a question, and gives that question. */
  async answerDialog(answer: "accept" | "dismiss", act: () => Promise<unknown>): Promise<string> {
    const asked = this.page.waitForEvent("dialog").then(async (dialog) => {
      await dialog[answer]();
      return dialog.message();
    });
    await act();
    return asked;
  }

  /** Stands in for the Hub, with the folder on this server that `folderOf` names. Gives what it has been asked for. */
  async serveHub(folderOf: (id: string) => string): Promise<Set<string>> {
    const asked = new Set<string>();
    await this.page.context().route("https://huggingface.co/**", async (route) => {
      const [id = "", file = ""] = new URL(route.request().url()).pathname.slice(1).split(/\/resolve\/[^/]+/);
      asked.add(id);
      const response = await route.fetch({ url: this.server.origin + folderOf(id) + file });
      await route.fulfill({
        response,
        headers: { ...response.headers(), "access-control-allow-origin": "*" },
      });
    });
    return asked;
  }

  /** Types a model's name, and presses Check. */
  async check(typed: string): Promise<void> {
    await this.page.getByLabel("Or a Hub id").fill(typed);
    await this.button("Check").click();
  }

  /** Drops files on the page: each a path in the repository, or a name and its content. */
  async drop(...files: (string | [name: string, content: string | Uint8Array])[]): Promise<void> {
    const named = files.map((file) =>
      typeof file === "string" ? ([basename(file), readFileSync(inRepository(file))] as const) : file,
    );
    const dataTransfer = await this.page.evaluateHandle(
      (files) => {
        const transfer = new DataTransfer();
        for (const [name, base64] of files) {
          transfer.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], name));
        }
        return transfer;
      },
      named.map(([name, content]) => [name, Buffer.from(content).toString("base64")] as const),
    );
    await this.page.dispatchEvent("main", "drop", { dataTransfer });
  }

  /** Destroys each worker's GPU device at its next use, as a driver's reset would. */
  async loseDevices(): Promise<void> {
    for (const worker of this.page.workers()) {
      await worker.evaluate(() => {
        const create = Reflect.get(GPUDevice.prototype, "createCommandEncoder");
        GPUDevice.prototype.createCommandEncoder = function (descriptor) {
          this.destroy();
          return create.call(this, descriptor);
        };
      });
    }
  }

  /** No axe finding and no sideways scrolling. The two browsers cover both themes at both widths between them. */
  async expectUsable(): Promise<void> {
    for (const width of [360, 1280]) {
      const colorScheme = (width === 360) === this.webgpu ? "light" : "dark";
      await this.page.setViewportSize({ width, height: 800 });
      await this.page.emulateMedia({ colorScheme });
      const { violations } = await new AxeBuilder({ page: this.page })
        .options({ resultTypes: ["violations"] })
        .setLegacyMode()
        .analyze();
      const found = violations.flatMap(({ id, nodes }) =>
        nodes.map(({ html }) => `${id}: ${html.slice(0, 200)}`),
      );
      expect(found, `${colorScheme}, ${width} px`).toEqual([]);
      expect(await this.page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
    }
  }
}

export const test = base.extend<Settings & { site: Site }>({
  webgpu: [true, { option: true }],
  site: async ({ page, context, webgpu }, use) => {
    const site = new Site(page, await serveSite(), webgpu);
    const faults: string[] = [];
    context.on("weberror", (error) => faults.push(error.error().message));
    context.on("console", (message) => {
      // The browser logs each 404, and `modelSize` asks any model for this file.
      if (message.location().url.includes("/modules.json")) return;
      if (message.type() === "error" && !site.expectedErrors?.test(message.text()))
        faults.push(message.text());
    });
    // A test that stands in for another server adds a route of its own, which comes first.
    await context.route(
      ({ origin, protocol }) => protocol.startsWith("http") && origin !== site.server.origin,
      (route) => (faults.push(`a request to ${route.request().url()}`), route.abort()),
    );
    await use(site);
    site.server.close();
    expect(faults).toEqual([]);
  },
});

/** The value that is listed under `name`. */
export function fact(within: Page | Locator, name: string): Locator {
  return within.locator(`dt:text-is("${name}") + dd`);
}

/** The first number in an element's text, once it has one. */
export async function numberIn(element: Locator): Promise<number> {
  await expect(element).toHaveText(/\d/);
  const text = (await element.innerText()).replaceAll(",", "").replace("−", "-");
  return Number(/-?\d[\d.]*(e-?\d+)?/.exec(text)?.[0].replace(/\.$/, ""));
}

/** Markup that would show in the page's elements if it were ever taken as HTML. */
export const MARKUP = '<img src=x id="injected">';
