/** Whether the slow checks run too, on the package as it ships. `scripts/test --full` sets this. */
export const FULL = process.env.BRAINFLOAT_FULL === "1";
