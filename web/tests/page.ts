import { fileURLToPath } from "node:url";
import { test as base, expect } from "@playwright/test";

/** The path of something that scripts/test has built. */
export function built(path: string): string {
  return fileURLToPath(new URL(`../../target/${path}`, import.meta.url));
}

/** A blank page on localhost, since WebGPU needs a secure context. Uncaught errors fail the test. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(error.message));
    await page.route("http://localhost/", (route) =>
      route.fulfill({ contentType: "text/html", body: "<!doctype html><title>Test</title>" }),
    );
    await page.route("http://localhost/browser/**", (route) =>
      route.fulfill({ path: built(new URL(route.request().url()).pathname.slice(1)) }),
    );
    await page.goto("http://localhost/");
    await use(page);
    expect(errors).toEqual([]);
  },
});
