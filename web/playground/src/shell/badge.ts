// Says what the page runs on and why, and lets the visitor choose.

import type { DeviceInfo } from "brainfloat";
import { sharedRunner, wasStopped } from "../jobs/runner";
import { address, backend } from "../settings";
import { segmented } from "../ui/controls";
import { fill, h } from "../ui/dom";
import { facts } from "../ui/layout";
import { codeOf, explain, failure, messageOf, sentence } from "../ui/notice";

export const backendName = (info: DeviceInfo) => (info.backend === "cpu" ? "CPU" : "WebGPU");

const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [1000, 600_000];

/** Waits for `milliseconds`, or until the visitor does something, which may be to try again. */
function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      removeEventListener("click", end);
      resolve();
    };
    addEventListener("click", end);
    setTimeout(end, milliseconds);
  });
}

/** `banner` gets the reason for a fallback, where it can be read without a click. */
export function badge(banner: Element): HTMLElement {
  const about = h("div");
  const element = h("button", { type: "button", class: "badge", popovertarget: "device" }, "Starting…");
  // A worker keeps its device, so another back end is another page.
  const reopen = () => {
    history.replaceState(history.state, "", address());
    location.reload();
  };
  const panel = h(
    "div",
    { id: "device", class: "card menu", popover: true },
    about,
    segmented("Back end", backend, { auto: "Automatic", gpu: "GPU", cpu: "CPU" }, reopen),
    h("p", "hint", "Automatic takes a hardware GPU if there is one. GPU takes a software adapter too."),
  );

  function show(info: DeviceInfo): void {
    element.dataset.state = info.fallback ? "fallback" : "ready";
    fill(
      element,
      h("strong", "", backendName(info)),
      " ",
      h("span", "", info.adapter.replace(/^CPU \((.*)\)$/, "$1")),
    );
    fill(about, facts("list", { "Runs on": backendName(info), Device: info.adapter }));
    fill(banner, info.fallback && h("p", { role: "status" }, sentence(info.fallback)));
  }

  function showFailure(error: unknown): void {
    element.dataset.state = "failed";
    fill(element, h("strong", "", "No device"));
    fill(about, failure("No device opened.", error));
    fill(banner, h("p", { role: "status" }, h("strong", "", "No device opened."), " ", explain(error)));
  }

  /** A failure may pass, and the views then work again. So this asks until a device opens, more and more rarely. */
  async function describe(): Promise<void> {
    let said = "";
    for (let wait = FIRST_PAUSE_MS; ; wait = Math.min(2 * wait, LONGEST_PAUSE_MS)) {
      try {
        show(await sharedRunner.run("describe", undefined));
        return;
      } catch (error) {
        if (wasStopped(error)) continue;
        if (messageOf(error) !== said) showFailure(error);
        said = messageOf(error);
        if (codeOf(error) === "no-adapter") return;
        await pause(wait);
      }
    }
  }

  void describe();
  return h("div", "", element, panel);
}
