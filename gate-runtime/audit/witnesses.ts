import { readUserText } from '../../src/core/config/user-file.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { KeySet } from '../../src/core/identity/jws.js';
import { RECEIPT } from '../../src/core/receipt/receipt.js';
import { CHECKPOINT } from './format.js';
import { keyedDigest } from './keyed.js';
import type { Witness } from './verify-chain.js';

type Signed = Omit<Witness, 'source'>;

const KINDS = {
  checkpoint: {
    place: checkpointPlace,
    member: 'jws',
    origin: 'acle audit checkpoint',
  },
  receipt: {
    place: receiptPlace,
    member: 'receipt',
    origin: 'acle invoke --json',
  },
};

/**
 * The places that a file's checkpoints or receipts sign for. Each stands on a line of its own, or
 * in JSON as acle prints it.
 */
export async function readWitnesses(
  path: string,
  kind: keyof typeof KINDS,
  keys: KeySet,
): Promise<Witness[]> {
  const { place, member, origin } = KINDS[kind];
  const text = await readUserText(path, kind);
  const token = new RegExp(`(?:^[ \\t]*"?|"${member}":\\s*")(eyJ[^\\s",]*)`, 'gm');
  const witnesses = [...text.matchAll(token)].map(([, jws = '']) => {
    try {
      return { ...place(jws, keys), source: `The ${kind} in ${path}` };
    } catch (error) {
      const { code, message } = asAcleError(error);
      throw new AcleError(code, `${path}: ${message} Check the file and --key.`);
    }
  });
  if (witnesses.length > 0) return witnesses;
  throw new AcleError('input_invalid', `${path} holds no ${kind}. Save what "${origin}" prints.`);
}

function checkpointPlace(jws: string, keys: KeySet): Signed {
  const { chain, seq, hash } = CHECKPOINT.verify(jws, keys);
  return { chain, seq, hash };
}

/** A receipt with no `auditKey` has its digests as the log does: it is the log's copy, or both are plain. */
function receiptPlace(jws: string, keys: KeySet): Signed {
  const { audit, auditKey, jti, request, result } = RECEIPT.verify(jws, keys);
  const logged = (digest: string): string => (auditKey ? keyedDigest(auditKey, digest) : digest);
  return {
    ...audit,
    call: { id: jti, request: logged(request), result: result && logged(result) },
  };
}
