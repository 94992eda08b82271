import { defineConfig } from "@playwright/test";

/** The browser that CHROMIUM names, or else Playwright's own full build. */
function chromium(...flags: string[]) {
  const executablePath = process.env.CHROMIUM || undefined;
  return {
    channel: "chromium",
    launchOptions: { executablePath, args: ["--disable-quic", ...flags] },
  };
}

export default defineConfig({
  testDir: "tests",
  reporter: "list",
  forbidOnly: true,
  workers: 1,
  timeout: 600_000, // a software adapter compiles shaders slowly
  projects: [
    { name: "webgpu", grepInvert: /@no-webgpu/, use: chromium("--enable-unsafe-webgpu") },
    { name: "no-webgpu", grep: /@no-webgpu/, use: chromium("--disable-gpu") },
  ],
});
