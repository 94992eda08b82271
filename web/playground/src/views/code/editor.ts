import { autocompletion, closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { EditorState, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const colours = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--bf16)" },
  { tag: [tags.string, tags.special(tags.string)], color: "var(--f32)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--f16)" },
  { tag: tags.comment, color: "var(--muted)" },
  { tag: [tags.function(tags.variableName), tags.function(tags.propertyName)], fontWeight: "650" },
]);

const look = EditorView.theme({
  "&": { height: "100%", fontSize: "var(--small)" },
  "&.cm-focused": { outline: "2px solid var(--accent)", outlineOffset: "-2px" },
  ".cm-scroller": { fontFamily: "var(--mono)", fontVariantLigatures: "none", lineHeight: "1.65" },
  ".cm-content": { padding: "12px 0", caretColor: "var(--ink)" },
  // Typing over a selection, Chrome can write its colour onto the line, where it would outlast a change of theme.
  ".cm-line": { color: "inherit !important" },
  ".cm-gutters": { paddingInline: "4px", border: "0", background: "var(--surface)", color: "var(--muted)" },
  ".cm-line.faulty": {
    background: "color-mix(in srgb, var(--overflow) 10%, var(--surface))",
    boxShadow: "inset 3px 0 var(--overflow)",
  },
  ".cm-tooltip": { border: "1px solid var(--edge)", background: "var(--surface)" },
});

/** Its value is where the line starts, or `undefined` for no line. */
const setFaultyLine = StateEffect.define<number | undefined>();

/** The line at which the program has failed. Its mark goes with the next edit. */
const faultyLine = StateField.define({
  create: () => Decoration.none,
  update(marks, { effects, docChanged }) {
    const effect = effects.find((effect): effect is StateEffect<number | undefined> =>
      effect.is(setFaultyLine),
    );
    if (effect?.value !== undefined)
      return Decoration.set(Decoration.line({ class: "faulty" }).range(effect.value));
    return effect || docChanged ? Decoration.none : marks;
  },
  provide: (field) => EditorView.decorations.from(field),
});

/** The Tab key is left alone, so that it still moves the focus. */
export function editor(onEdit: (code: string) => void, run: () => void) {
  const runKey = { key: "Mod-Enter", run: () => (run(), true) };
  const extensions = [
    [lineNumbers(), history(), indentOnInput(), bracketMatching(), closeBrackets(), autocompletion()],
    [javascript(), syntaxHighlighting(colours), look, faultyLine],
    keymap.of([runKey, ...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap]),
    // Wrapped, so that no part of a program from a link is out of sight to the right.
    EditorView.lineWrapping,
    EditorView.contentAttributes.of({ "aria-label": "Program", tabindex: "0" }),
    EditorView.updateListener.of(({ docChanged, state }) => docChanged && onEdit(state.doc.toString())),
  ];
  const view = new EditorView();
  return {
    element: view.dom,
    /** Shows another program. That is no edit, and cannot be undone. */
    open: (doc: string) => view.setState(EditorState.create({ doc, extensions })),
    markLine: (line: number | undefined) => {
      const { doc } = view.state;
      const start = line === undefined ? undefined : doc.line(Math.min(Math.max(line, 1), doc.lines)).from;
      const scroll = start === undefined ? [] : [EditorView.scrollIntoView(start, { yMargin: 40 })];
      view.dispatch({ effects: [setFaultyLine.of(start), ...scroll] });
    },
  };
}
