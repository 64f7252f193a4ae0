import { type Static, Type } from '@sinclair/typebox';

import { parseUserJson } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { closed, Digest, oneOf, Shape } from '../json/shape.js';
import { checkSignature, NOTICE_PREDICATE, type Signature } from '../signing/bundle.js';
import type { Anchor } from '../signing/signer.js';

export const MAX_REASON_LENGTH = 500;

/** An author's word that one manifest should no longer be chosen, or no longer be run. */
const Notice = closed({
  format: Type.Literal(1),
  digest: Digest,
  status: oneOf(['deprecated', 'revoked']),
  reason: Type.String({ minLength: 1, maxLength: MAX_REASON_LENGTH }),
});
export type Notice = Static<typeof Notice>;
const shape = new Shape(Notice);

/** A notice's JSON text and its bundle. */
export const SignedNotice = closed({ notice: Type.String(), bundle: Type.String() });
export type SignedNotice = Static<typeof SignedNotice>;

/** Checks that a notice is intact. Whether its signer may give it is the caller's to decide. */
export async function openNotice(
  { notice: text, bundle }: SignedNotice,
  known: readonly Anchor[],
): Promise<{ notice: Notice; signature: Signature }> {
  const signed = { bytes: Buffer.from(text), bundle, source: 'the notice' };
  const signature = await checkSignature(signed, NOTICE_PREDICATE, known);
  const notice = await parseUserJson(text, 'The notice');
  if (shape.matches(notice)) return { notice, signature };
  const cause = `The notice is not of format 1 (${shape.explain(notice)}).`;
  throw new AcleError('input_invalid', `${cause} If a newer acle wrote it, upgrade.`);
}
