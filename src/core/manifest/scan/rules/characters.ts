/** Characters that a model reads and a person doesn't see. These run before text is normalised. */
export const CHARACTER_RULES: readonly { readonly id: string; readonly pattern: RegExp }[] = [
  {
    // The flags of England, Scotland and Wales are the only honest use of tags.
    id: 'hidden.tag-characters',
    pattern:
      /(?<![\u{1f3f4}\u{e0000}-\u{e007f}])[\u{e0000}-\u{e007f}]{2,4096}|[\u{e0000}-\u{e007f}]{8,4096}/uy,
  },
  { id: 'hidden.variation-selectors', pattern: /\p{Variation_Selector}{4,4096}/uy },
  { id: 'hidden.zero-width', pattern: /[\u200b-\u200d\u2060-\u2064\ufeff]{8,4096}/y },
  { id: 'hidden.bidi-override', pattern: /\u202e[^\n\u202c]{0,400}/y },
  // eslint-disable-next-line no-control-regex -- "conceal" is a terminal escape
  { id: 'hidden.terminal', pattern: /\x1b\[0?8m[^\x1b]{0,4096}/y },
];

/** What every match of these rules starts with. */
export const CHARACTER_CUE =
  // eslint-disable-next-line no-control-regex, no-misleading-character-class -- single code units
  /[\x1b\u180b-\u180f\u200b-\u200d\u202e\u2060-\u2064\ufe00-\ufe0f\ufeff\udb40]/g;
