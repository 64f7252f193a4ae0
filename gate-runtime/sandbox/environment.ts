import { homedir } from 'node:os';
import { isAbsolute } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { quote } from '../../src/core/text/text.js';
import { USER } from './system.js';

type Variables = Readonly<Record<string, string>>;

/** Where TLS clients look for an operator's own certificate authorities. */
const TRUST = [
  ...['NODE_EXTRA_CA_CERTS', 'SSL_CERT_FILE', 'SSL_CERT_DIR'],
  ...['REQUESTS_CA_BUNDLE', 'CURL_CA_BUNDLE', 'GIT_SSL_CAINFO'],
];
const LOCALE = ['LANG', 'LC_ALL', 'TZ'];
const ACCOUNT = ['PATH', 'HOME', 'USER', 'LOGNAME', 'TMPDIR'];
const WINDOWS = [
  ...['APPDATA', 'LOCALAPPDATA', 'HOMEDRIVE', 'HOMEPATH', 'USERNAME', 'USERPROFILE', 'TEMP', 'TMP'],
  ...['SYSTEMDRIVE', 'SYSTEMROOT', 'COMSPEC', 'PATHEXT', 'PROGRAMFILES', 'PROCESSOR_ARCHITECTURE'],
];

export function confinedEnvironment(launcher: Variables, declared: Variables): Variables {
  const account = { HOME: homedir(), USER: USER.name, PATH: '/usr/local/bin:/usr/bin:/bin' };
  return checked({ ...account, ...inherit([...LOCALE, ...TRUST]), ...launcher, ...declared });
}

export function unconfinedEnvironment(launcher: Variables, declared: Variables): Variables {
  const basic = inherit([...ACCOUNT, ...WINDOWS, ...LOCALE, ...TRUST]);
  return checked({ ...basic, ...launcher, ...declared });
}

/** Only acle's own environment counts: a declared variable must not be a way to mount a file. */
export function trustPaths(): string[] {
  const values = Object.values(inherit(TRUST)).flatMap((value) => value.split(':'));
  return [...new Set(values)].filter((path) => isAbsolute(path));
}

function inherit(names: readonly string[]): Variables {
  return Object.fromEntries(
    names.flatMap((name) => (process.env[name] ? [[name, process.env[name]] as const] : [])),
  );
}

/** A NUL would end the value, and bwrap would read the rest as its own options. */
function checked(variables: Variables): Variables {
  for (const [name, value] of Object.entries(variables)) {
    if (/^[^=\0]+$/.test(name) && !value.includes('\0')) continue;
    const cause = `The variable ${quote(name.split('=')[0] ?? '')} can't be passed to a program.`;
    throw new AcleError('input_invalid', `${cause} Remove any NUL, and any "=" from its name.`);
  }
  return variables;
}
