import { showHonestServer, showMisbehavingServer } from '../authoring/demo/scenes.js';
import type { Scene, Stage } from '../authoring/demo/stage.js';
import { Workshop } from '../authoring/demo/workshop.js';
import { AcleError } from '../core/errors/errors.js';
import { AcleCommand } from '../ui/command.js';
import { paint, print, warn } from '../ui/output.js';
import { stopSignal } from '../ui/signals.js';

export default class Demo extends AcleCommand {
  static override summary = 'Gate a real server, then watch a misbehaving one be refused.';
  static override description =
    'It runs the real commands in a temporary folder, and leaves your own acle home alone.';
  static override examples = ['<%= config.bin %> demo'];

  readonly #scenes: Scene[] = [];

  async run(): Promise<void> {
    await this.parse(Demo);
    const workshop = await Workshop.open();
    void stopSignal().then(() => workshop.close());
    try {
      this.#heading('A real server, signed and called through a gate');
      const stage = await this.#firstAct(workshop);
      this.#heading('\nA server that misbehaves after it was signed');
      await showMisbehavingServer(stage);
      const leftOut = stage.sandbox.length > 0 ? ['confinement', 'undeclared endpoint'] : [];
      this.report({ steps: this.#scenes, leftOut }, () => {
        if (leftOut.length > 0) print(`\nLeft out, with no sandbox: ${leftOut.join(', ')}.`);
        print('\nTo gate a server of your own, start with "acle manifest init --help".');
      });
    } finally {
      await workshop.close();
    }
  }

  async #firstAct(workshop: Workshop): Promise<Stage> {
    const confined: Stage = { workshop, sandbox: [], tell: (scene) => this.#tell(scene) };
    try {
      await showHonestServer(confined);
      return confined;
    } catch (error) {
      if (!(error instanceof AcleError) || error.code !== 'sandbox_unavailable') throw error;
      warn(`${error.message}\nThe demo's own two servers will run with --unconfined.`);
      const unconfined = { ...confined, sandbox: ['--unconfined'] };
      await showHonestServer(unconfined);
      return unconfined;
    }
  }

  #heading(text: string): void {
    if (!this.json) process.stdout.write(`${paint('bold', text, process.stdout)}\n`);
  }

  #tell(scene: Scene): void {
    this.#scenes.push(scene);
    const { step, saw, code } = scene;
    if (!this.json) print(`  ${step.padEnd(21)}${code ? `refused (${code}): ` : ''}${saw}`);
  }
}
