import { readdirSync } from 'node:fs';
import { homedir } from 'node:os';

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
