/** A tool that takes a thing from one place to another, by its name. */
const MOVING = /(^|[^a-z])(move|rename|copy|mv|cp)([^a-z]|$)/;

const DESTINATIONS: ReadonlyMap<string, readonly string[]> = new Map([
  ['source', ['destination', 'dest', 'target']],
  ['src', ['dst', 'dest']],
  ['source_path', ['destination_path', 'dest_path', 'target_path']],
  ['sourcePath', ['destinationPath', 'destPath', 'targetPath']],
  ['old_path', ['new_path']],
  ['oldPath', ['newPath']],
  ['path', ['destination', 'new_path', 'newPath']],
]);

/** The names that a move's other argument may have, if `source` is the first. None for another tool. */
export function destinationsOf(tool: string, source: string): readonly string[] {
  const names = DESTINATIONS.get(source) ?? [];
  const words = tool.replace(/(?<=[a-z])(?=[A-Z])/g, '_').toLowerCase();
  return MOVING.test(words) ? names : [];
}
