{{/* Takes an entry of formats.yaml and a text. Empty unless the text has that form. */}}
{{- define "podsyncer.hasFormat" -}}
{{- $format := first . -}}
{{- $text := last . -}}
{{- if $format.pattern -}}
  {{- if regexMatch $format.pattern $text }}true{{ end -}}
{{- else if not $text -}}
  true
{{- else if regexMatch "^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$" $text -}}
  {{- $units := dict "d" 86400 "h" 3600 "m" 60 "s" 1 -}}
  {{- $seconds := 0 -}}
  {{- range regexFindAll "[0-9]+[dhms]" $text -1 -}}
    {{- $seconds = add $seconds (mul (regexFind "[0-9]+" . | atoi) (get $units (trunc -1 .))) -}}
  {{- end -}}
  {{- if and (ge $seconds (int64 (first $format.seconds))) (le $seconds (int64 (last $format.seconds))) }}true{{ end -}}
{{- end -}}
{{- end }}
