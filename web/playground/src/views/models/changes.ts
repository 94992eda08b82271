/** Lets the views follow some state that has one owner. */
export function changes() {
  const listeners = new Set<() => void>();
  return {
    tell: () => {
      for (const listener of listeners) listener();
    },
    /** Calls `listener` now, and after each change. */
    watch: (listener: () => void) => {
      listeners.add(listener);
      listener();
    },
  };
}
