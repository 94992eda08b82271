/// <reference lib="esnext.disposable" preserve="true" />

/** Something that holds memory outside JavaScript's heap. */
export abstract class Owner implements Disposable {
  /** Frees the memory now. A second call does nothing. */
  abstract dispose(): void;

  /** The same as `dispose`, for `using`. */
  declare [Symbol.dispose]: () => void;

  static {
    // Where an engine lacks the symbol, compilers that lower `using` look for this registered one.
    const key = (Symbol as Partial<SymbolConstructor>).dispose ?? Symbol.for("Symbol.dispose");
    Object.defineProperty(this.prototype, key, {
      value(this: Owner) {
        this.dispose();
      },
    });
  }
}
