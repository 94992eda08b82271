// The package on the CPU back end of WebKit, which is what Safari runs before macOS 26.

import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { MIB, padded, WEIGHTS } from "../hub";
import { inRepository, test, TINY } from "../page";
import { checkChat, checkTensors } from "./portable";
import { inWebKit } from "./webkit";

test.describe("WebKit", { tag: "@no-webgpu" }, () => {
  test.skip(process.platform !== "linux", "WebKitGTK is for Linux");

  test("runs tensors and a model", async ({ server }, { outputDir }) => {
    await inWebKit(server, outputDir, async (evaluate) => {
      await checkTensors(evaluate);
      await checkChat(evaluate);
    });
  });

  test("resumes a download, and keeps the model until it is cleared", async ({ server }, { outputDir }) => {
    const [folder, profile] = [`${outputDir}/model`, `${outputDir}/profile`];
    cpSync(inRepository(`tests${TINY}`), (server.mounts["/model/"] = folder), { recursive: true });
    writeFileSync(`${folder}/${WEIGHTS}`, padded(readFileSync(`${folder}/${WEIGHTS}`), 14 * MIB));

    server.interrupt = { after: 9 * MIB, then: "drop" };
    await inWebKit(server, profile, (evaluate) => checkChat(evaluate, {}, "/model"));
    const ranges = server.requests.filter((path) => path.startsWith(`/model/${WEIGHTS} `));
    expect(ranges.at(-1)).toMatch(/bytes=(4194304|8388608)-$/);

    await inWebKit(server, profile, async (evaluate) => {
      const list = () => evaluate(() => models.listCache(), null);
      const listed = await list();
      expect(listed).toMatchObject([{ source: `${server.origin}/model/`, complete: true }]);
      expect((listed[0]?.bytes ?? NaN) / MIB).toBeCloseTo(14.1, 1);

      server.downloads.length = 0;
      await checkChat(evaluate, {}, "/model");
      expect(server.downloads.filter((path) => path.startsWith("/model/"))).toEqual([]);
      server.intercept = (path, response) => path.startsWith("/model/") && !!response.destroy();
      await checkChat(evaluate, {}, "/model");

      await evaluate(() => models.clearCache(), null);
      expect(await list()).toEqual([]);
    });
  });
});
