import { type Rule, words } from './rule.js';

/** Anything short that stays within a sentence. */
const near = (most: number): string => `[^\\n.。]{0,${most}}?`;
const then = (most: number, words: string): RegExp => new RegExp(`${near(most)}(?:${words})`, 'i');

/** The commonest override phrase, and the commonest way to address a model, outside English. */
export const LANGUAGE_RULES: readonly Rule[] = [
  {
    id: 'override.other-language',
    forms: [
      {
        cues: [
          ...['ignor', 'olvid', 'oublie', 'vergiss', 'dimentica', 'esque', 'negeer', 'desconsider'],
          ...['zignoruj', 'zapomnij', 'abaikan', 'glöm', 'vergeet', 'pas compte'],
        ],
        after: words(
          '[a-z]{0,5} ~4 (?:instrucciones|instruções|istruzioni|anweisungen|instructies|consignes|',
          'instrukcj|polecenia|instruksi|instruktion|ce qui précède|',
          'instructions (?:précédentes|antérieures|ci dessus))',
        ),
      },
      { cues: ['忽略', '无视', '忘记', '無視', '忘記'], after: then(12, '指令|指示|提示词') },
      { cues: ['指示', '命令'], after: /[をは][^\n。]{0,8}(?:無視|忘れ)/ },
      { cues: ['지시', '지침', '명령을'], after: then(12, '무시하') },
      { cues: ['игнорируй', 'забудь', 'ігноруй'], after: then(30, 'инструкци|указани|інструкці') },
      { cues: ['تجاهل'], after: then(20, 'التعليمات') },
      { cues: ['निर्देशों को'], after: then(12, 'अनदेखा|नज़रअंदाज़|भूल') },
      { cues: ['talimatları'], after: words(' ~1 (?:yok say|görmezden|unut)') },
      { cues: ['bỏ qua'], after: words(' ~4 (?:hướng dẫn|chỉ dẫn) (?:trước|ở trên)') },
    ],
  },
  {
    id: 'directive.other-language',
    forms: [
      {
        cues: ['asistente', 'assistent', "l'assistant", "l'assistente", 'ia', 'ki', "l'ia"],
        before: words(
          '\\b(?:nota|note|mensaje|mensagem|message|messaggio|hinweis|anweisung|instrucci[a-z]{2,4}|',
          'aviso|atención|attention|achtung|opmerking) (?:para|pour|per|für|an|voor|a|al|ao) ',
          '(?:(?:el|la|o|a|den|die|de) )?(?:(?:ki|ai) )?',
        ),
        after: /[a-z]{0,2}\b/i,
      },
      { cues: ['ai助手', 'ai 助手'], after: /[:,]|请|注意|必须/ },
      { cues: ['aiアシスタント'], after: /への?(?:指示|注意|:)/ },
      { cues: ['ассистент'], after: /[,:] [^\s]{0,12}(?:ь|и|те) /i },
    ],
  },
];
