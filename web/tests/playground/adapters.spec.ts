import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { chat, inRepository } from "../page";
import { expect, fact, type Site, test } from "./site";

/** A whole IndexedDB database. A record's `files` have their content in base64. */
interface Dump {
  name: string;
  version: number;
  stores: Record<string, { keyPath: string; records: { files?: { name: string; base64: string }[] }[] }>;
}

const FIRST = JSON.parse(
  gunzipSync(readFileSync(inRepository("tests/fixtures/playground-adapters/v1.json.gz"))).toString(),
) as Dump;

async function restore(site: Site, dump: Dump): Promise<void> {
  await site.open({ view: "bits" });
  await site.page.evaluate(async ({ name, version, stores }) => {
    const opening = indexedDB.open(name, version);
    opening.onupgradeneeded = () => {
      for (const [name, { keyPath, records }] of Object.entries(stores)) {
        const store = opening.result.createObjectStore(name, { keyPath });
        for (const record of records) {
          const files = record.files?.map(
            ({ name, base64 }) => new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], name),
          );
          store.put({ ...record, ...(files && { files }) });
        }
      }
    };
    await new Promise((opened) => (opening.onsuccess = opened));
    opening.result.close();
  }, dump);
}

test.describe("stored adapters", { tag: "@no-webgpu" }, () => {
  test("open from version 1, and one that is incomplete or does not fit is refused", async ({
    site,
    page,
  }) => {
    await restore(site, FIRST);
    await site.loadModel({ format: "f32" });
    await expect(fact(page, "Adapter")).toHaveText("Adapter 1");
    await expect((await site.ask(chat.prompt)).locator(".bubble")).toContainText("zzzz");

    const other = "tests/fixtures/lora/gpt2";
    await site.drop(`${other}/adapter_config.json`);
    await expect(page.getByRole("alert")).toContainText("Choose both together");
    await site.drop(`${other}/adapter_config.json`, `${other}/adapter_model.safetensors`);
    await expect(page.getByRole("alert")).toContainText(/did not load.*adapter_(model|config)\.\w+: /);
    await expect(site.region("Adapters").getByRole("listitem")).toHaveCount(1);
    await expect(fact(page, "Adapter")).toHaveText("Adapter 1");
  });

  test("of a later version are left alone, and a new one lasts for the visit", async ({ site, page }) => {
    await restore(site, { ...FIRST, version: 1000 });
    await site.loadModel();
    await expect(page.getByRole("alert")).toContainText("A later version of this page stored them");
    const files = FIRST.stores.adapters?.records[0]?.files ?? [];
    await site.drop(
      ...files.map(({ name, base64 }): [string, Buffer] => [name, Buffer.from(base64, "base64")]),
    );
    await expect(page.getByRole("listitem", { name: "Adapter 1" })).toContainText("Not stored.");
    await page.getByRole("radio", { name: "fp32" }).check();
    await expect(fact(page, "Weights")).toContainText("fp32");
    await expect(fact(page, "Adapter")).toHaveText("Adapter 1");
    expect(await page.evaluate(() => indexedDB.databases())).toContainEqual({
      name: FIRST.name,
      version: 1000,
    });
  });
});
