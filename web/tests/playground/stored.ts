import stored from "./fixtures/stored-v1.json" with { type: "json" };
import type { Site } from "./site";

/** Gives the browser the edits and the benchmark's results as version 1 of their formats has them. */
export async function storedV1(site: Site): Promise<void> {
  await site.open({ view: "bits" });
  await site.page.evaluate((records) => {
    for (const [key, record] of Object.entries(records)) localStorage.setItem(key, JSON.stringify(record));
  }, stored);
}
