/** Characters that a model reads and a person doesn't see. */
export interface CharacterRule {
  readonly id: string;
  /** Matches one of them. */
  readonly characters: RegExp;
  /** How many in a row are a finding. */
  readonly atLeast: number;
  /** A code point that so many may follow honestly. So many pass as escapes too, as in code. */
  readonly except?: { readonly after: number; readonly upTo: number };
}

export const CHARACTER_RULES: readonly CharacterRule[] = [
  {
    id: 'hidden.tag-characters',
    characters: /[\u{e0000}-\u{e007f}]/u,
    atLeast: 2,
    // The flags of England, Scotland and Wales are the only honest use of tags.
    except: { after: 0x1f3f4, upTo: 7 },
  },
  { id: 'hidden.variation-selectors', characters: /\p{Variation_Selector}/u, atLeast: 4 },
  { id: 'hidden.zero-width', characters: /[\u200b-\u200d\u2060-\u2064\ufeff]/, atLeast: 8 },
  { id: 'hidden.bidi-override', characters: /\u202e/, atLeast: 1 },
];
