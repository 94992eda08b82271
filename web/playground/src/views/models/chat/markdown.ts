// A model's Markdown as elements. markdown-it only parses, so nothing that a model writes is ever read as HTML.

import markdownIt, { type Token } from "markdown-it";
import { type Child, h } from "../../../ui/dom";
import { scroller } from "../../../ui/layout";

const parser = markdownIt({ html: false });
const PLAIN_TAGS = ["p", "blockquote", "ul", "li", "thead", "tbody", "tr", "strong", "em", "s"] as const;
const WEB_ADDRESS = /^https?:\/\//i;

/** Any address but one on the web is left out. The page that opens learns nothing of this one. */
function link(address: unknown, children: Child[]): Child {
  if (typeof address !== "string" || !WEB_ADDRESS.test(address)) return children;
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, children);
}

function container(token: Token, children: Child[]): Child {
  const { tag } = token;
  if (token.hidden) return children;
  if (tag === "a") return link(token.attrGet("href"), children);
  if (tag === "ol") return h("ol", { start: token.attrGet("start") }, children);
  if (tag === "table") return scroller("Table", "", h("table", "", children));
  if (tag === "th" || tag === "td") return h(tag, { style: token.attrGet("style") }, children);
  // An answer's headings are not part of the page's outline.
  if (token.type === "heading_open") return h("p", "", h("strong", "", children));
  const plain = PLAIN_TAGS.find((plain) => plain === tag);
  return plain ? h(plain, "", children) : children;
}

function leaf(token: Token): Child {
  switch (token.type) {
    case "inline":
      return elementsOf((token.children ?? []).values());
    case "code_inline":
      return h("code", "", token.content);
    case "fence":
    case "code_block":
      return scroller("Code", "listing", h("pre", "", token.content.replace(/\n$/, "")));
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    // To fetch an image would tell its server whatever the model has put in the address.
    case "image":
      return link(token.attrGet("src"), [token.content ? `Image: ${token.content}` : "An image"]);
    default:
      return token.content;
  }
}

/** Takes tokens up to the one that closes their container. */
function elementsOf(tokens: Iterator<Token, undefined>): Child[] {
  const children: Child[] = [];
  for (let token; (token = tokens.next().value) && token.nesting !== -1;) {
    children.push(token.nesting === 1 ? container(token, elementsOf(tokens)) : leaf(token));
  }
  return children;
}

/** Blocks that have not changed stay, and so does a selection in them while the text grows. */
export function showMarkdown(element: Element, text: string): void {
  const blocks = [...h("div", "", elementsOf(parser.parse(text, {}).values())).childNodes];
  const shown = [...element.childNodes];
  let same = 0;
  while (shown[same]?.isEqualNode(blocks[same] ?? null)) same++;
  for (const stale of shown.slice(same)) stale.remove();
  element.append(...blocks.slice(same));
}
