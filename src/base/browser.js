// What the layers below `wasm` ask of JavaScript. browser.rs declares these functions, and says what they are for.

const NUDGE_MS = 4;

/** The buffers that may still be waiting, each with its queue. One timer runs while there are any. */
const waiting = new Map();

function nudge() {
  for (const [buffer, queue] of waiting) {
    if (buffer.mapState === "pending") queue.submit([]);
    else waiting.delete(buffer);
  }
  if (waiting.size > 0) setTimeout(nudge, NUDGE_MS);
}

// One object, because wasm-bindgen repeats this file's path for each bare function, which bundlers warn of.
export const host = {
  hasWebgpu() {
    const inBrowser = "Window" in globalThis || "WorkerGlobalScope" in globalThis;
    // wgpu reads an adapter's `info`, which Chrome lacks before version 127.
    return inBrowser && !!globalThis.navigator?.gpu && "info" in (globalThis.GPUAdapter?.prototype ?? {});
  },

  isInsecure() {
    return globalThis.isSecureContext === false;
  },

  vendor(device) {
    return device.adapterInfo?.vendor ?? "";
  },

  // wgpu does not hand out its adapter, so the method itself is replaced, for that one call.
  omitUnknownLimitsOnce() {
    const { prototype } = GPUAdapter;
    const { requestDevice } = prototype;
    Reflect.set(prototype, "requestDevice", function (descriptor) {
      prototype.requestDevice = requestDevice;
      const limits = descriptor.requiredLimits;
      for (const name in limits) if (!(name in this.limits)) delete limits[name];
      return requestDevice.call(this, descriptor);
    });
  },

  hurryMap(buffer, device) {
    if (waiting.size === 0) setTimeout(nudge, NUDGE_MS);
    waiting.set(buffer, device.queue);
  },
};
