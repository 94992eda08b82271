// What a run has measured. The last finished run is kept on the device.

import type { Ceilings, DeviceInfo, FloatType, KernelSpeed } from "brainfloat";
import type { KernelCheck, ModelSpeed } from "brainfloat/models";
import { Shelf } from "../../shelf";

/** This is a stored format: a change to it, or to the package's types in it, needs a new version below. */
export interface Results {
  /** The package's. */
  version: string;
  browser: string;
  /** In milliseconds since 1970. */
  startedAt: number;
  isFinished: boolean;
  device: DeviceInfo;
  ceilings: Ceilings;
  kernels: KernelSpeed[];
  /** Absent before the first result, and empty if there is no GPU to check. */
  checks?: KernelCheck[];
  models: { dtype: FloatType; speed: ModelSpeed }[];
}

const shelf = new Shelf<Results>("benchmark", 1, ({ device, ceilings, kernels, models }) =>
  Boolean(device && ceilings && Array.isArray(kernels) && Array.isArray(models)),
);

export const lastFinished = () => shelf.read("last");

/** Gives whether they were kept. */
export const keep = (results: Results) => shelf.write("last", results);
