import { autocompletion, closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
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
  ".cm-tooltip": { border: "1px solid var(--edge)", background: "var(--surface)" },
});

/** The Tab key is left alone, so that it still moves the focus. */
export function editor(code: string, onChange: (code: string) => void, run: () => void) {
  const runKey = { key: "Mod-Enter", run: () => (run(), true) };
  const view = new EditorView({
    doc: code,
    extensions: [
      [lineNumbers(), history(), indentOnInput(), bracketMatching(), closeBrackets(), autocompletion()],
      [javascript(), syntaxHighlighting(colours), look],
      keymap.of([runKey, ...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap]),
      // Wrapped, so that no part of a program from a link is out of sight to the right.
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "Program", tabindex: "0" }),
      EditorView.updateListener.of(({ docChanged, state }) => docChanged && onChange(state.doc.toString())),
    ],
  });
  return {
    element: view.dom,
    read: () => view.state.doc.toString(),
    write: (insert: string) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
  };
}
