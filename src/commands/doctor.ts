import { diagnose, type Layer } from '../authoring/doctor/diagnosis.js';
import { AcleError } from '../core/errors/errors.js';
import { AcleCommand } from '../ui/command.js';
import { paint, print } from '../ui/output.js';

const NO_SANDBOX =
  "Servers can't be confined here. Everything but confinement works with --unconfined.";

export default class Doctor extends AcleCommand {
  static override summary = 'Try each layer of the sandbox, and say how to fix what is missing.';
  static override description =
    'Exits with 0 if servers can be confined, fully or partly, and with 4 if they cannot.';
  static override examples = ['<%= config.bin %> doctor', '<%= config.bin %> doctor --json'];

  async run(): Promise<void> {
    await this.parse(Doctor);
    const { confinement, layers } = await diagnose();
    if (!this.json) layers.forEach(printLayer);
    const data = { confinement, layers };
    if (confinement === 'none') throw new AcleError('sandbox_unavailable', NO_SANDBOX, data);
    this.report(data, () => print(`\nConfinement: ${confinement}`));
  }
}

function printLayer({ name, works, detail, fix }: Layer): void {
  const [colour, word] = works ? (['green', 'ok'] as const) : (['red', 'FAILED'] as const);
  process.stdout.write(paint(colour, word.padEnd(8), process.stdout));
  const lines = fix === undefined ? detail : `${detail}\n${fix}`;
  print(name.padEnd(12) + lines.replaceAll('\n', `\n${' '.repeat(20)}`));
}
