// A page for which huggingface.co is the Hub on the loopback interface.

import type { Page } from "@playwright/test";
import type { LoadOptions } from "../package/dist/types/models/index.js";
import { HOSTS, Hub, ID } from "./hub";
import { test as base } from "./page";
import { Proxy } from "./proxy";

/** `url` is the model's folder on the same Hub under its own address, as on a mirror. */
export const test = base.extend<{ hub: Hub; url: string }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern
  hub: async ({}, use) => {
    const hub = await Hub.start();
    await use(hub);
    hub.close();
  },
  proxy: async ({ hub }, use) => {
    const proxy = await Proxy.start({ [HOSTS.hub]: hub.server, [HOSTS.storage]: hub.storage });
    await use(proxy.settings);
    proxy.close();
  },
  ignoreHTTPSErrors: true,
  url: ({ hub }, use) => use(`${hub.server.origin}/${ID}/resolve/main/`),
});

type Options = Pick<LoadOptions, "revision" | "cache" | "token"> & { lora?: string };

/** Gives the context of the model that loaded, which tells the commits apart, or the error. */
export function load(page: Page, source: string, options: Options = {}) {
  return page.evaluate(
    async ({ source, options }) => {
      let context = undefined as number | undefined;
      const failure = await caught(async () => {
        const model = await openModel(source, options);
        context = model.context;
        model.dispose();
      });
      return context ?? failure;
    },
    { source, options },
  );
}

/** Gives what `modelSize` finds, or its error. */
export function measure(page: Page, source: string, options: Pick<Options, "revision" | "token"> = {}) {
  return page.evaluate(
    ({ source, options }) => {
      const size = models.modelSize(source, options);
      return size.catch(() => caught(() => size));
    },
    { source, options },
  );
}
