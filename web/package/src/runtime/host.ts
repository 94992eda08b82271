// The browser's classes, for declarations that also have to check where they do not exist, as in Node.

/** An instance of the global class of this name, or `never` if the program's types lack it. */
export type Host<Name extends string> =
  typeof globalThis extends Record<Name, { prototype: infer T }> ? T : never;
