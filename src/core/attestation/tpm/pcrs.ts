import { AcleError } from '../../errors/errors.js';
import { quote } from '../../text/text.js';

/**
 * Firmware and its settings (0, 1), option ROMs (2, 3), the boot loader (4), Secure Boot's state
 * (7), the kernel's command line and initrd (8, 9 and 12), a unified kernel image (11), and the keys
 * that shim trusts (14).
 */
export const DEFAULT_PCRS: readonly number[] = [0, 1, 2, 3, 4, 7, 8, 9, 11, 12, 14];

export const LAST_PCR = 23;

/** Reads `--tpm-pcrs`. */
export function parsePcrs(text: string | undefined): number[] | undefined {
  const words = text?.split(',').map((word) => word.trim());
  if (!words || words.every((word) => /^\d\d?$/.test(word) && Number(word) <= LAST_PCR)) {
    return words?.map(Number);
  }
  const advice = `List numbers from 0 to ${LAST_PCR}, such as ${DEFAULT_PCRS.join()}.`;
  throw new AcleError('usage', `--tpm-pcrs is ${quote(text ?? '')}. ${advice}`);
}

/** The PCRs for which there are values, lowest first. */
export function pcrsIn(values: Readonly<Record<string, string>>): number[] {
  return Object.keys(values).map(Number);
}
