{{- /*
Refuses a value that lacks its form in formats.yaml. It makes no object. Helm renders the deepest folders first, from the
end of the alphabet, so this runs before any template that a bad value could trip:
https://github.com/helm/helm/blob/v4.2.0/pkg/engine/engine.go
*/ -}}
{{- range $format := .Files.Get "formats.yaml" | fromYamlArray -}}
  {{- range $path := $format.values -}}
    {{- $found := dict "" $.Values -}}
    {{- range $step := splitList "." $path -}}
      {{- $children := dict -}}
      {{- range $at, $parent := $found -}}
        {{- if or (kindIs "map" $parent) (kindIs "slice" $parent) -}}
          {{- range $key, $child := $parent -}}
            {{- if has $step (list "*" $key) -}}
              {{- $_ := set $children (printf (ternary "%s.%v" "%s[%v]" (kindIs "map" $parent)) $at $key) $child -}}
            {{- end -}}
          {{- end -}}
        {{- end -}}
      {{- end -}}
      {{- $found = $children -}}
    {{- end -}}
    {{- range $at, $value := $found -}}
      {{- if and (kindIs "string" $value) (not (include "podsyncer.hasFormat" (list $format (toString $value)))) -}}
        {{- fail (printf "%s must be %s, such as %s. It is %q" (trimPrefix "." $at) $format.mustBe $format.example $value) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
