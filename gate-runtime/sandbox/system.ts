import { readdirSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { quote } from '../../src/core/text/text.js';

export const HOSTNAME = 'sandbox';
export const USER = { name: 'server', id: 1000 } as const;

const PROGRAMS = ['/usr', '/bin', '/sbin', '/lib', '/lib32', '/lib64', '/libx32'];

/** What libraries need of /etc. None of it holds a key or names a user or a network. */
const SETTINGS = [
  ...['alternatives', 'ld.so.cache', 'ld.so.conf', 'ld.so.conf.d', 'os-release', 'debian_version'],
  ...['localtime', 'timezone', 'locale.alias', 'mime.types', 'protocols', 'services', 'fonts'],
  ...['ssl/certs', 'ssl/cert.pem', 'ssl/openssl.cnf', 'ca-certificates', 'crypto-policies'],
  ...['pki/ca-trust', 'pki/tls/certs', 'pki/tls/cert.pem', 'pki/tls/openssl.cnf', 'pki/java'],
].map((name) => `/etc/${name}`);

/** Debian keeps parts of these runtimes in /etc. */
const RUNTIME_SETTINGS = /^(?:java|python3|chromium)/;

/** The resolver, TLS libraries, git and bash look for these unasked, and do without them. */
const OPTIONAL_SETTINGS = [
  ...['host.conf', 'gai.conf', 'mdns.allow', 'gnutls/config'],
  ...['gitconfig', 'gitattributes', 'bash.bashrc'],
].map((name) => `/etc/${name}`);

/** Whether a read of this path, which no sandbox has, says nothing about the server. */
export function isOptionalSetting(path: string): boolean {
  return OPTIONAL_SETTINGS.includes(path);
}

/** The host's paths that every sandbox can read. Some won't exist. */
export function systemPaths(): string[] {
  const runtimes = readdirSync('/etc').filter((name) => RUNTIME_SETTINGS.test(name));
  const processors = '/sys/devices/system/cpu';
  return [...PROGRAMS, ...SETTINGS, ...runtimes.map((name) => `/etc/${name}`), processors];
}

/** The sandbox's own versions of the files that would describe the host. */
export function systemFiles(): [path: string, content: string][] {
  const { name, id } = USER;
  return [
    ['/etc/resolv.conf', 'nameserver 127.0.0.1\nsearch .\n'],
    ['/etc/hosts', `127.0.0.1 localhost ${HOSTNAME}\n`],
    ['/etc/nsswitch.conf', 'passwd: files\ngroup: files\nhosts: files dns\n'],
    ['/etc/passwd', `${name}:x:${id}:${id}::${homedir()}:/bin/sh\n`],
    ['/etc/group', `${name}:x:${id}:\n`],
  ];
}

type Variables = Readonly<Record<string, string>>;

/** Where TLS clients look for an operator's own certificate authorities. */
const TRUST = [
  ...['NODE_EXTRA_CA_CERTS', 'SSL_CERT_FILE', 'SSL_CERT_DIR'],
  ...['REQUESTS_CA_BUNDLE', 'CURL_CA_BUNDLE', 'GIT_SSL_CAINFO'],
];
const PROXIES = ['https', 'http', 'all', 'no'].flatMap((it) => [
  `${it}_proxy`,
  `${it.toUpperCase()}_PROXY`,
]);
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
  const basic = inherit([...ACCOUNT, ...WINDOWS, ...LOCALE, ...TRUST, ...PROXIES]);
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
